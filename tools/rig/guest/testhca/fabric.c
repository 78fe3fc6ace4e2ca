// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/testhca, where a program plays the fabric. */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>

#include "testhca.h"

static atomic_t is_open;
static LIST_HEAD(outgoing);
/* Guards outgoing. */
static DEFINE_SPINLOCK(lock);
static DECLARE_WAIT_QUEUE_HEAD(readers);

struct packet *new_packet(enum record_kind kind, size_t length, gfp_t flags)
{
	struct packet *packet = kmalloc(struct_size(packet, payload, length), flags);

	if (packet)
		packet->record = (struct record){ .kind = kind, .length = length };
	return packet;
}

void send_to_fabric(struct packet *packet)
{
	unsigned long flags;

	spin_lock_irqsave(&lock, flags);
	list_add_tail(&packet->link, &outgoing);
	spin_unlock_irqrestore(&lock, flags);
	wake_up(&readers);
}

static int take_record(const struct record *record, const void *payload)
{
	if (record->kind == RECORD_PLUG && record->length == sizeof(struct identity))
		return plug_adapter(payload);
	if (record->kind == RECORD_PORT && record->length == sizeof(struct port_status))
		update_port(payload);
	else if (record->kind == RECORD_WIRE)
		receive_mad(record, payload);
	else if (record->kind == RECORD_LOCAL)
		answer_local_smp(payload, record->length);
	else
		return -EINVAL;
	return 0;
}

/* The fabric's program has one thread, so the calls below never overlap. */
static ssize_t fabric_write(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	static u8 payload[OPA_MGMT_MAD_SIZE] __aligned(8);
	struct record record;
	size_t done;
	int error;

	for (done = 0; done < size; done += sizeof(record) + record.length) {
		if (size - done < sizeof(record) || copy_from_user(&record, buffer + done, sizeof(record)) ||
		    record.length > min(sizeof(payload), size - done - sizeof(record)) ||
		    copy_from_user(payload, buffer + done + sizeof(record), record.length))
			return -EINVAL;
		error = take_record(&record, payload);
		if (error)
			return error;
	}
	return size;
}

/* Never waits: it gives 0 bytes if nothing has been sent. */
static ssize_t fabric_read(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	struct packet *packet, *next;
	LIST_HEAD(waiting);
	size_t done = 0;

	spin_lock_irq(&lock);
	list_splice_init(&outgoing, &waiting);
	spin_unlock_irq(&lock);
	list_for_each_entry_safe(packet, next, &waiting, link) {
		size_t length = sizeof(packet->record) + packet->record.length;

		if (length > size - done || copy_to_user(buffer + done, &packet->record, length))
			break;
		done += length;
		list_del(&packet->link);
		kfree(packet);
	}
	spin_lock_irq(&lock);
	list_splice(&waiting, &outgoing);
	spin_unlock_irq(&lock);
	return done;
}

static __poll_t fabric_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &readers, table);
	return list_empty(&outgoing) ? EPOLLOUT : EPOLLOUT | EPOLLIN;
}

static int fabric_open(struct inode *inode, struct file *file)
{
	if (atomic_xchg(&is_open, 1))
		return -EBUSY;
	return stream_open(inode, file);
}

static int fabric_release(struct inode *inode, struct file *file)
{
	struct packet *packet, *next;

	pull_adapter();
	list_for_each_entry_safe(packet, next, &outgoing, link)
		kfree(packet);
	INIT_LIST_HEAD(&outgoing);
	atomic_set(&is_open, 0);
	return 0;
}

static const struct file_operations fabric_ops = {
	.owner = THIS_MODULE,
	.open = fabric_open,
	.release = fabric_release,
	.read = fabric_read,
	.write = fabric_write,
	.poll = fabric_poll,
};

static struct miscdevice fabric = { .minor = MISC_DYNAMIC_MINOR, .name = "testhca", .fops = &fabric_ops };
module_misc_device(fabric);

MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("An adapter that carries only MADs, for tests");
