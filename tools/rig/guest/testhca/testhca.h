/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * An adapter with one port that carries only MADs, for tests inside a guest.
 *
 * A program plays the fabric on /dev/testhca. Reads and writes there move whole records, as many as
 * fit. Writing RECORD_PLUG plugs the adapter in, and closing the device pulls it out. Everything
 * above the queue pairs is the kernel's own: receive queues, timeouts, RMPP, umad and uverbs.
 */
#ifndef TESTHCA_H
#define TESTHCA_H

#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

/* examples/hca/device.rs declares the same records. */
enum record_kind {
	/* A MAD on the link, either way. */
	RECORD_WIRE,
	/* A directed SMP for the adapter itself, and its answer. An empty answer drops it. */
	RECORD_LOCAL,
	/* To the adapter: struct identity. */
	RECORD_PLUG,
	/* To the adapter: struct port_status. */
	RECORD_PORT,
	/* From the adapter: the u32 of capabilities that software has set, such as IsSM. */
	RECORD_CAPABILITIES,
};

struct record {
	u16 kind;
	/* Of what follows. */
	u16 length;
	/* The far end's. */
	u32 lid;
	u32 qp;
	u16 pkey_index;
	u8 sl;
	u8 reserved;
	/* The far end's, from the GRH. 0 without one. */
	__be64 guid;
	/* A program's own queue pair at our end. 0 for the kernel's. */
	u32 near_qp;
	u32 padding;
};

struct identity {
	__be64 node_guid, system_guid, port_guid;
	u16 pkeys[3];
	/* Not 0 for an Omni-Path adapter, whose MADs have up to 2,048 bytes. */
	u16 omni_path;
};

struct port_status {
	u32 lid, sm_lid;
	u8 state, physical_state, lmc, sm_sl;
};

struct packet {
	struct list_head link;
	struct record record;
	u8 payload[];
};

/* A ring that is shared with the rxe provider of libibverbs. */
struct user_ring {
	struct rxe_queue_buf *shared;
	u32 page;
};

/* The kernel's own rings have a power of two of entries, and counts that wrap. */
struct test_qp {
	struct ib_qp qp;
	struct receive *ring;
	u32 size, taken, posted;
	struct user_ring sends, receives;
	enum ib_qp_state state;
	u32 qkey;
	u16 pkey_index;
};

struct test_cq {
	struct ib_cq cq;
	struct ib_wc *ring;
	u32 size, taken, posted;
	bool armed;
	struct user_ring user;
};

struct test_ah {
	struct ib_ah ah;
	struct rdma_ah_attr attr;
	/* By which a program's sends name it. */
	u32 number;
};

/* adapter.c */
extern struct identity identity;
u16 pkey_at(u16 index);
int plug_adapter(const struct identity *wanted);
void pull_adapter(void);
void update_port(const struct port_status *status);
void answer_local_smp(const u8 *mad, size_t length);

/* fabric.c */
struct packet *new_packet(enum record_kind kind, size_t length, gfp_t flags);
void send_to_fabric(struct packet *packet);

/* queues.c */
extern const struct ib_device_ops queue_ops;
extern uint drops;
extern bool requests_need_grh;
void receive_mad(const struct record *record, const u8 *mad);

/* user.c */
extern const struct ib_device_ops user_ops;
int create_user_cq(struct test_cq *cq, u32 entries, struct ib_udata *udata);
int create_user_qp(struct test_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata);
int destroy_user_qp(struct test_qp *qp);
void free_ring(struct user_ring *ring);
int ring_doorbell(struct test_qp *qp);
void receive_user_mad(const struct record *record, const u8 *mad);

#endif
