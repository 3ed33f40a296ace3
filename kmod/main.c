// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* /dev/pmkv: each open of it owns one window. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "ioctl.h"
#include "verbs.h"
#include "window.h"

struct owner {
	struct window *window;
	fl_owner_t files; /* the opener's table of descriptors; only ever compared */
};

static int owner_open(struct inode *inode, struct file *file)
{
	struct owner *owner = kmalloc(sizeof(*owner), GFP_KERNEL_ACCOUNT);
	int rc;

	if (!owner)
		return -ENOMEM;
	owner->files = current->files;
	owner->window = window_create(file->f_mode & FMODE_WRITE);
	rc = PTR_ERR_OR_ZERO(owner->window);
	if (rc)
		kfree(owner);
	else
		file->private_data = owner;
	return rc;
}

static int owner_add(struct window *window, const void __user *arg)
{
	struct pmkv_window_range range;

	if (copy_from_user(&range, arg, sizeof(range)))
		return -EFAULT;
	if (!range.len || !PAGE_ALIGNED(range.addr | range.len))
		return -EINVAL;
	if (!access_ok(u64_to_user_ptr(range.addr), range.len))
		return -EFAULT;
	return window_add(window, range.addr, range.len >> PAGE_SHIFT);
}

static long owner_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct owner *owner = file->private_data;

	switch (command) {
	case PMKV_WINDOW_ADD:
		return owner_add(owner->window, (const void __user *)arg);
	case PMKV_WINDOW_SHARE:
		if (arg != O_RDONLY && arg != O_RDWR)
			return -EINVAL;
		return window_share(owner->window, arg == O_RDWR);
	default:
		return -ENOTTY;
	}
}

/* The opener's close or death revokes, even while a child of its fork has the descriptor. */
static int owner_flush(struct file *file, fl_owner_t files)
{
	struct owner *owner = file->private_data;

	if (files == owner->files)
		window_revoke(owner->window);
	return 0;
}

static int owner_release(struct inode *inode, struct file *file)
{
	struct owner *owner = file->private_data;

	window_revoke(owner->window);
	window_put(owner->window);
	kfree(owner);
	return 0;
}

static const struct file_operations owner_fops = {
	.owner = THIS_MODULE,
	.open = owner_open,
	.unlocked_ioctl = owner_ioctl,
	.flush = owner_flush,
	.release = owner_release,
};

static struct miscdevice pmkv_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pmkv",
	.fops = &owner_fops,
	.mode = 0600,
};

static int __init pmkv_init(void)
{
	int rc = verbs_register();

	if (rc)
		return rc;
	rc = misc_register(&pmkv_device);
	if (rc)
		verbs_unregister();
	return rc;
}
module_init(pmkv_init);

static void __exit pmkv_exit(void)
{
	misc_deregister(&pmkv_device);
	verbs_unregister();
}
module_exit(pmkv_exit);

MODULE_DESCRIPTION(
	"Revocable descriptors for parts of a devdax device, and the verbs device pmkv0");
MODULE_LICENSE("Dual BSD/GPL");
