install_man(
  'nbdkit-pmkv-plugin.1',
  'pmkv-bench.1',
  'pmkvadm.1',
  'pmkv.4',
  'pmkv-dump.5',
  'pmkv-format.5',
  'pmkv-journal.5',
  'pmkv-regions.5',
  'pmkv-volume.5',
  'pmkvd.conf.5',
  'pmkv.7',
  'pmkv-architecture.7',
  'pmkv-dax.7',
  'pmkv-performance.7',
  'pmkv-plugin.7',
  'pmkv-plugin-tutorial.7',
  'pmkv-protocol.7',
  'pmkv-provider.7',
  'pmkv-rdma.7',
  'pmkv-recovery.7',
  'pmkv-versioning.7',
  'pmkv-ado.8',
  'pmkvd.8',
)

# Each page of section 3, with the other functions that it describes.
library_pages = {
  'pmkv_connect': ['pmkv_disconnect'],
  'pmkv_device_format': [],
  'pmkv_device_list': [],
  'pmkv_errmsg': [],
  'pmkv_find': ['pmkv_iterate'],
  'pmkv_get': ['pmkv_free', 'pmkv_get_into'],
  'pmkv_invoke': ['pmkv_response_next'],
  'pmkv_heap_open': [
    'pmkv_heap_at',
    'pmkv_heap_check',
    'pmkv_heap_close',
    'pmkv_heap_open_value',
    'pmkv_heap_root',
  ],
  'pmkv_memory_alloc': ['pmkv_memory_import', 'pmkv_memory_register', 'pmkv_memory_release'],
  'pmkv_pool_configure': [],
  'pmkv_pool_create': ['pmkv_pool_close', 'pmkv_pool_open'],
  'pmkv_pool_delete': [],
  'pmkv_pool_grow': [],
  'pmkv_pool_info': ['pmkv_count'],
  'pmkv_pool_list': [],
  'pmkv_put': ['pmkv_erase'],
  'pmkv_region_init': [],
  'pmkv_run': [],
  'pmkv_salvage': [],
  'pmkv_snapshot': ['pmkv_restore'],
  'pmkv_stats': [],
  'pmkv_submit': ['pmkv_fd', 'pmkv_poll'],
  'pmkv_tx_begin': ['pmkv_tx_abort', 'pmkv_tx_add', 'pmkv_tx_alloc', 'pmkv_tx_commit', 'pmkv_tx_free'],
  'pmkv_version': [],
  'pmkv_versioning_put': ['pmkv_versioning_get', 'pmkv_versioning_list'],
}
foreach page, others : library_pages
  install_man(page + '.3')
  foreach name : others
    install_man(
      configure_file(input: 'link.in', output: name + '.3', configuration: {'page': page}),
    )
  endforeach
endforeach

install_subdir('examples', install_dir: get_option('datadir') / 'doc' / 'pmkv')
