// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include "window.h"

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/pseudo_fs.h>
#include <linux/slab.h>

#include "extents.h"

#define WINDOW_FS_MAGIC 0x706d6b76 /* "pmkv" */

struct window {
	struct kref refs;
	struct inode *inode; /* its own, so that revoking it touches no other */
	bool writable;
	struct rw_semaphore lock; /* of what follows; a fault holds it until the frame is mapped */
	struct extents extents;
	bool revoked;
};

static int init_fs_context(struct fs_context *context)
{
	return init_pseudo(context, WINDOW_FS_MAGIC) ? 0 : -ENOMEM;
}

/* It is mounted while there is a window, and keeps the module loaded for that long. */
static struct file_system_type window_fs = {
	.owner = THIS_MODULE,
	.name = "pmkv",
	.init_fs_context = init_fs_context,
	.kill_sb = kill_anon_super,
};
static struct vfsmount *window_mount;
static int window_mount_count;

/* A reader may be a library in a program that SIGBUS would kill, so it sees zeros instead. */
static bool sees_zeros(const struct window *window, const struct vm_area_struct *vma)
{
	return window->revoked && !(vma->vm_flags & VM_MAYWRITE);
}

/* The one check of bounds: mmap(), mremap() and remap_file_pages() all end up here. */
static vm_fault_t holder_fault(struct vm_fault *vmf)
{
	struct window *window = vmf->vma->vm_file->private_data;
	vm_fault_t result = VM_FAULT_SIGBUS;
	unsigned long pfn;

	down_read(&window->lock);
	if (extents_find(&window->extents, vmf->pgoff, &pfn))
		result = vmf_insert_pfn(vmf->vma, vmf->address, pfn);
	else if (sees_zeros(window, vmf->vma))
		result = vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(ZERO_PAGE(0)));
	up_read(&window->lock);
	return result;
}

static const struct vm_operations_struct holder_vm_ops = {
	.fault = holder_fault,
};

/* The file's own mode has settled VM_MAYWRITE, which is what mprotect() goes by. */
static int holder_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	/* Bare frames cannot be pinned, so no RDMA region or pipe outlives a revocation. */
	vma->vm_flags |= VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP;
	vma->vm_ops = &holder_vm_ops;
	return 0;
}

static int holder_release(struct inode *inode, struct file *file)
{
	window_put(file->private_data);
	return 0;
}

static const struct file_operations holder_fops = {
	.owner = THIS_MODULE,
	.mmap = holder_mmap,
	.mmap_supported_flags = MAP_SYNC,
	.release = holder_release,
};

/* One holder must not change the size that the others see. */
static int refuse_setattr(struct user_namespace *users, struct dentry *dentry, struct iattr *attr)
{
	return -EPERM;
}

static const struct inode_operations window_inode_ops = {
	.setattr = refuse_setattr,
};

struct window *window_create(bool writable)
{
	struct window *window = kzalloc(sizeof(*window), GFP_KERNEL_ACCOUNT);
	int rc;

	if (!window)
		return ERR_PTR(-ENOMEM);
	rc = simple_pin_fs(&window_fs, &window_mount, &window_mount_count);
	if (rc)
		goto err_free;
	window->inode = alloc_anon_inode(window_mount->mnt_sb);
	rc = PTR_ERR_OR_ZERO(window->inode);
	if (rc)
		goto err_release_fs;

	window->inode->i_mode |= S_IFREG;
	window->inode->i_op = &window_inode_ops;
	window->writable = writable;
	kref_init(&window->refs);
	init_rwsem(&window->lock);
	return window;

err_release_fs:
	simple_release_fs(&window_mount, &window_mount_count);
err_free:
	kfree(window);
	return ERR_PTR(rc);
}

static void window_free(struct kref *refs)
{
	struct window *window = container_of(refs, struct window, refs);

	iput(window->inode);
	simple_release_fs(&window_mount, &window_mount_count);
	kfree(window);
}

void window_put(struct window *window)
{
	kref_put(&window->refs, window_free);
}

int window_add(struct window *window, unsigned long addr, unsigned long pages)
{
	struct extents more = {};
	/* Outside the lock: it is slow, and takes the caller's memory map, as a fault has. */
	int rc = extents_gather(&more, addr, pages, window->writable);

	if (!rc) {
		down_write(&window->lock);
		rc = window->revoked ? -ESTALE : extents_join(&window->extents, &more);
		i_size_write(window->inode, (loff_t)window->extents.pages << PAGE_SHIFT);
		up_write(&window->lock);
	}
	extents_clear(&more);
	return rc;
}

int window_share(struct window *window, bool writable)
{
	struct file *file;
	int fd;

	if (writable && !window->writable)
		return -EACCES;
	if (READ_ONCE(window->revoked))
		return -ESTALE;
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;
	ihold(window->inode);
	file = alloc_file_pseudo(window->inode, window_mount, "pmkv-window",
				 (writable ? O_RDWR : O_RDONLY) | O_LARGEFILE, &holder_fops);
	if (IS_ERR(file)) {
		iput(window->inode);
		put_unused_fd(fd);
		return PTR_ERR(file);
	}
	__module_get(THIS_MODULE); /* the file's last close puts it */
	kref_get(&window->refs);
	file->private_data = window;
	fd_install(fd, file);
	return fd;
}

void window_revoke(struct window *window)
{
	down_write(&window->lock);
	WRITE_ONCE(window->revoked, true);
	i_size_write(window->inode, 0);
	unmap_mapping_range(window->inode->i_mapping, 0, 0, 1);
	extents_clear(&window->extents);
	up_write(&window->lock);
}
