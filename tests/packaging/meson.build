# It makes a build of its own, so once is enough.
if not sanitized
  test('packaging core', find_program('core.sh'), timeout: 300, priority: 10)
endif
