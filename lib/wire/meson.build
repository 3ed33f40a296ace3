wire = declare_dependency(
  link_with: static_library('wire', 'wire.c', dependencies: [base, pcre2]),
  dependencies: [base, pcre2],
)
