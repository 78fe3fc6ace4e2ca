// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * UD queue pairs for programs. The rings have the layout that rdma-core's rxe provider expects, so an
 * unmodified libibverbs drives them, but the link is InfiniBand and the addresses are LIDs.
 * A request has one scatter entry and no inline data, nothing is flushed, and the rings' owner is trusted.
 */
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <rdma/ib_umem.h>
#include <rdma/uverbs_ioctl.h>
#include <uapi/rdma/rdma_user_rxe.h>

#include "testhca.h"

struct test_mr {
	struct ib_mr mr;
	struct ib_umem *memory;
	u8 *mapped;
};

/* The index is the page to map, the queue pair's number, the lkey, and the handle's number. */
static DEFINE_XARRAY_ALLOC1(rings);
static DEFINE_XARRAY_ALLOC1(user_qps);
static DEFINE_XARRAY_ALLOC1(regions);
static DEFINE_XARRAY_ALLOC1(handles);
/* Keeps all of those alive while a packet moves. */
static DEFINE_MUTEX(moving);

static void forget(struct xarray *table, u32 index)
{
	mutex_lock(&moving);
	xa_erase(table, index);
	mutex_unlock(&moving);
}

static int make_ring(struct user_ring *ring, u32 entries, size_t entry_size, struct mminfo *where)
{
	u32 shift = order_base_2(entry_size), count = roundup_pow_of_two(entries + 1);

	where->size = PAGE_ALIGN(sizeof(*ring->shared) + ((size_t)count << shift));
	ring->shared = vmalloc_user(where->size);
	if (!ring->shared || xa_alloc(&rings, &ring->page, ring->shared, xa_limit_31b, GFP_KERNEL))
		return -ENOMEM;
	ring->shared->log2_elem_size = shift;
	ring->shared->index_mask = count - 1;
	where->offset = (u64)ring->page << PAGE_SHIFT;
	return 0;
}

void free_ring(struct user_ring *ring)
{
	forget(&rings, ring->page);
	vfree(ring->shared);
}

static void *entry(struct rxe_queue_buf *ring, u32 index)
{
	return ring->data + (index << ring->log2_elem_size);
}

static void *oldest(struct rxe_queue_buf *ring)
{
	return smp_load_acquire(&ring->producer_index) == ring->consumer_index ? NULL :
										  entry(ring, ring->consumer_index);
}

static void consume(struct rxe_queue_buf *ring)
{
	smp_store_release(&ring->consumer_index, (ring->consumer_index + 1) & ring->index_mask);
}

static void complete_user(struct ib_cq *ib_cq, const struct ib_uverbs_wc *wc)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);
	struct rxe_queue_buf *ring = cq->user.shared;
	u32 next = (ring->producer_index + 1) & ring->index_mask;

	if (WARN_ONCE(next == smp_load_acquire(&ring->consumer_index), "a completion queue overran"))
		return;
	*(struct ib_uverbs_wc *)entry(ring, ring->producer_index) = *wc;
	smp_store_release(&ring->producer_index, next);
	if (xchg(&cq->armed, false))
		ib_cq->comp_handler(ib_cq, ib_cq->cq_context);
}

static u8 *bytes_of(const struct rxe_sge *sge)
{
	struct test_mr *region = xa_load(&regions, sge->lkey);
	u64 offset = region ? sge->addr - region->memory->address : 0;

	if (!region || offset > region->memory->length || sge->length > region->memory->length - offset)
		return NULL;
	return region->mapped + ib_umem_offset(region->memory) + offset;
}

/* No port accepts a MAD under another Q_Key or an empty P_Key. A Q_Key with the high bit stands for the queue pair's. */
static bool is_acceptable(const struct test_qp *qp, const struct rxe_send_wqe *send, const struct packet *packet)
{
	u32 qkey = send->wr.wr.ud.remote_qkey;

	return (qkey & IB_QP_SET_QKEY ? qp->qkey : qkey) == IB_QP1_QKEY && pkey_at(qp->pkey_index) &&
	       (packet->record.guid || !requests_need_grh);
}

/* The provider rings once for each list of requests. */
int ring_doorbell(struct test_qp *qp)
{
	struct rxe_send_wqe *send;

	mutex_lock(&moving);
	for (; qp->state == IB_QPS_RTS && (send = oldest(qp->sends.shared)); consume(qp->sends.shared)) {
		struct ib_uverbs_wc wc = { .wr_id = send->wr.wr_id, .opcode = IB_WC_SEND, .qp_num = qp->qp.qp_num };
		struct test_ah *to = xa_load(&handles, send->wr.wr.ud.ah_num);
		const u8 *mad = bytes_of(send->dma.sge);
		struct packet *packet = to && mad ? new_packet(RECORD_WIRE, send->dma.length, GFP_KERNEL) : NULL;

		if (packet) {
			memcpy(packet->payload, mad, send->dma.length);
			packet->record.lid = rdma_ah_get_dlid(&to->attr);
			packet->record.sl = rdma_ah_get_sl(&to->attr);
			packet->record.qp = send->wr.wr.ud.remote_qpn;
			packet->record.near_qp = qp->qp.qp_num;
			packet->record.pkey_index = qp->pkey_index;
			if (rdma_ah_get_ah_flags(&to->attr) & IB_AH_GRH)
				packet->record.guid = rdma_ah_read_grh(&to->attr)->dgid.global.interface_id;
			if (is_acceptable(qp, send, packet))
				send_to_fabric(packet);
			else
				kfree(packet);
		} else {
			wc.status = IB_WC_LOC_PROT_ERR;
			qp->state = IB_QPS_SQE;
		}
		if (!packet || send->wr.send_flags & IB_SEND_SIGNALED)
			complete_user(qp->qp.send_cq, &wc);
	}
	mutex_unlock(&moving);
	return 0;
}

void receive_user_mad(const struct record *record, const u8 *mad)
{
	u32 length = sizeof(struct ib_grh) + record->length;
	struct rxe_recv_wqe *slot;
	struct test_qp *qp;
	u8 *buffer;

	mutex_lock(&moving);
	qp = xa_load(&user_qps, record->near_qp);
	slot = qp && qp->state >= IB_QPS_RTR ? oldest(qp->receives.shared) : NULL;
	buffer = slot && slot->dma.length >= length ? bytes_of(slot->dma.sge) : NULL;
	if (!buffer) {
		/* A program that ends in the middle of a sweep leaves replies that have no queue pair to go to. */
		if (qp)
			drops++;
	} else {
		struct ib_uverbs_wc wc = {
			.wr_id = slot->wr_id, .opcode = IB_WC_RECV, .byte_len = length, .qp_num = qp->qp.qp_num,
			.src_qp = record->qp, .slid = record->lid, .sl = record->sl, .port_num = 1,
		};

		memcpy(buffer + sizeof(struct ib_grh), mad, record->length);
		consume(qp->receives.shared);
		complete_user(qp->qp.recv_cq, &wc);
	}
	mutex_unlock(&moving);
}

int create_user_cq(struct test_cq *cq, u32 entries, struct ib_udata *udata)
{
	struct rxe_create_cq_resp reply = {};

	cq->cq.cqe = entries;
	return make_ring(&cq->user, entries, sizeof(struct ib_uverbs_wc), &reply.mi) ?:
		       ib_copy_to_udata(udata, &reply, sizeof(reply));
}

int create_user_qp(struct test_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct rxe_create_qp_resp reply = {};
	size_t sge = sizeof(struct rxe_sge);

	if (attr->qp_type != IB_QPT_UD || attr->cap.max_send_sge > 1 || attr->cap.max_recv_sge > 1 ||
	    attr->cap.max_inline_data)
		return -EOPNOTSUPP;
	return make_ring(&qp->sends, attr->cap.max_send_wr, sizeof(struct rxe_send_wqe) + sge, &reply.sq_mi) ?:
	       make_ring(&qp->receives, attr->cap.max_recv_wr, sizeof(struct rxe_recv_wqe) + sge, &reply.rq_mi) ?:
	       ib_copy_to_udata(udata, &reply, sizeof(reply)) ?:
	       xa_alloc(&user_qps, &qp->qp.qp_num, qp, XA_LIMIT(0x100, 0xffffff), GFP_KERNEL);
}

int destroy_user_qp(struct test_qp *qp)
{
	forget(&user_qps, qp->qp.qp_num);
	free_ring(&qp->sends);
	free_ring(&qp->receives);
	return 0;
}

static int create_user_ah(struct ib_ah *ib_ah, struct rdma_ah_init_attr *init, struct ib_udata *udata)
{
	struct test_ah *ah = container_of(ib_ah, struct test_ah, ah);
	struct rxe_create_ah_resp reply = {};
	int error = xa_alloc(&handles, &ah->number, ah, xa_limit_31b, GFP_KERNEL);

	ah->attr = *init->ah_attr;
	reply.ah_num = ah->number;
	return error ?: ib_copy_to_udata(udata, &reply, sizeof(reply));
}

static int destroy_ah(struct ib_ah *ah, u32 flags)
{
	u32 number = container_of(ah, struct test_ah, ah)->number;

	if (number)
		forget(&handles, number);
	return 0;
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	struct test_mr *region = container_of(mr, struct test_mr, mr);

	forget(&regions, mr->lkey);
	vunmap(region->mapped);
	ib_umem_release(region->memory);
	kfree(region);
	return 0;
}

/* The core pins the pages, and counts them against RLIMIT_MEMLOCK. */
static struct ib_mr *reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 address, int access,
				 struct ib_udata *udata)
{
	struct ib_umem *memory = ib_umem_get(pd->device, start, length, access);
	struct test_mr *region;
	struct sg_page_iter each;
	struct page **pages;
	u32 count = 0;

	if (IS_ERR(memory))
		return ERR_CAST(memory);
	region = kzalloc(sizeof(*region), GFP_KERNEL | __GFP_NOFAIL);
	pages = kcalloc(ib_umem_num_pages(memory), sizeof(*pages), GFP_KERNEL | __GFP_NOFAIL);
	for_each_sgtable_page(&memory->sgt_append.sgt, &each, 0)
		pages[count++] = sg_page_iter_page(&each);
	region->memory = memory;
	region->mapped = vmap(pages, count, VM_MAP, PAGE_KERNEL);
	kfree(pages);
	if (region->mapped && !xa_alloc(&regions, &region->mr.lkey, region, xa_limit_31b, GFP_KERNEL))
		return &region->mr;
	dereg_mr(&region->mr, udata);
	return ERR_PTR(-ENOMEM);
}

static int map_ring(struct ib_ucontext *context, struct vm_area_struct *area)
{
	void *ring = xa_load(&rings, area->vm_pgoff);

	return ring ? remap_vmalloc_range(area, ring, 0) : -EINVAL;
}

static int open_context(struct ib_ucontext *context, struct ib_udata *udata) { return 0; }
static void leave_context(struct ib_ucontext *context) {}

struct test_context {
	struct ib_ucontext context;
};

/* With disassociate_ucontext, as mlx5 has it, the adapter can be pulled out while a program has it open. */
const struct ib_device_ops user_ops = {
	.alloc_ucontext = open_context, .dealloc_ucontext = leave_context, .disassociate_ucontext = leave_context,
	.mmap = map_ring, .reg_user_mr = reg_user_mr, .dereg_mr = dereg_mr,
	.create_user_ah = create_user_ah, .destroy_ah = destroy_ah,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, test_context, context),
};
