# The soak test.
