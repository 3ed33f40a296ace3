wire = declare_dependency(
  link_with: static_library('wire', 'metrics.c', 'proof.c', 'wire.c', dependencies: [base, crypto, pcre2]),
  dependencies: [base, pcre2],
)
