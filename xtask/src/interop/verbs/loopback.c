/* Does through libibverbs what our library can and the usual tools do not, and checks the data.
 * Usage: loopback GID-INDEX */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(holds) ((holds) ? (void)0 : fail(#holds, __LINE__))

enum { PARTS = 4, LONG = 1000, SHORT = 48, GRH = 40, QKEY = 0x1234, PSN = 0xfffff0, IMMEDIATE = 0xc0ffee };
enum { SECONDS_TO_ARRIVE = 10 };

static struct { uint64_t word, result; uint8_t from[LONG], to[GRH + LONG + 1]; } memory;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_ah *ah;
static struct ibv_ah_attr path;
static struct ibv_qp *near, *far;
static int opcode, flags, checked;

static void fail(const char *condition, int line)
{
	printf("line %d: not %s (type %d, opcode %d, flags %#x)\n", line, condition,
	       near ? near->qp_type : 0, opcode, flags);
	exit(1);
}

static struct ibv_qp *create(enum ibv_qp_type type, int receives)
{
	struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .qp_type = type,
		.cap = { 8, receives, PARTS, receives ? PARTS : 0, SHORT } };
	struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
	CHECK(qp);
	return qp;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr now;
	struct ibv_qp_init_attr created;
	attr->qp_state = state;
	CHECK(!ibv_modify_qp(qp, attr, IBV_QP_STATE | mask));
	CHECK(!ibv_query_qp(qp, &now, IBV_QP_STATE, &created) && now.qp_state == state);
}

static void start(struct ibv_qp *qp, struct ibv_qp *peer)
{
	int rc = qp->qp_type == IBV_QPT_RC, ud = qp->qp_type == IBV_QPT_UD;
	struct ibv_qp_attr attr = { .port_num = 1, .qkey = QKEY, .path_mtu = IBV_MTU_512,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | (rc ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0),
		.dest_qp_num = peer->qp_num, .rq_psn = PSN, .sq_psn = PSN, .max_rd_atomic = 4,
		.max_dest_rd_atomic = 4, .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7 };
	attr.ah_attr = path;
	move(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	move(qp, &attr, IBV_QPS_RTR, ud ? IBV_QP_QKEY :
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_ACCESS_FLAGS |
	     (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
	move(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN |
	     (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0));
}

/* Describes the bytes at `start` in so many parts. */
static struct ibv_sge *split(void *start, int len, int parts)
{
	static struct ibv_sge list[PARTS];
	for (int part = 0; part < parts; part++) {
		list[part].addr = (uintptr_t)start + len * part / parts;
		list[part].length = len * (part + 1) / parts - len * part / parts;
		list[part].lkey = mr->lkey;
	}
	return list;
}

static void post_receive(void)
{
	struct ibv_recv_wr *bad, receive = { .sg_list = split(memory.to, GRH + LONG, PARTS), .num_sge = PARTS };
	CHECK(!ibv_post_recv(far, &receive, &bad));
}

static struct ibv_wc next(enum ibv_wc_status status)
{
	struct ibv_wc done;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &done)))
		;
	CHECK(count == 1 && done.status == status);
	return done;
}

static void post(struct ibv_send_wr *send)
{
	struct ibv_send_wr *bad;
	send->opcode = opcode;
	send->send_flags = flags;
	CHECK(!ibv_post_send(near, send, &bad));
	checked++;
}

static void atomic(void)
{
	struct ibv_send_wr send = { .sg_list = split(&memory.result, 8, 1), .num_sge = 1 };
	uint64_t before = memory.word = 0x0102030405060708;
	send.wr.atomic.remote_addr = (uintptr_t)&memory.word;
	send.wr.atomic.rkey = mr->rkey;
	send.wr.atomic.compare_add = before;
	send.wr.atomic.swap = 2 * before;
	memory.result = 0;
	post(&send);
	next(IBV_WC_SUCCESS);
	/* A ConnectX may report the old value in either byte order. */
	CHECK(memory.word == 2 * before && (memory.result == before || memory.result == 0x0807060504030201));
}

/* Nothing acknowledges a WRITE on UC, so it may still be on its way. memcmp cannot do the waiting:
 * it may return 0 for bytes that change while it runs. */
static void await_arrival(volatile uint8_t *to, int len)
{
	time_t deadline = time(NULL) + SECONDS_TO_ARRIVE;
	for (int byte = 0; byte < len; byte++)
		while (to[byte] != memory.from[byte] && time(NULL) < deadline)
			;
}

static void transfer(void)
{
	int len = flags & IBV_SEND_INLINE ? SHORT : LONG, read = opcode == IBV_WR_RDMA_READ;
	int immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	int received = immediate || opcode == IBV_WR_SEND, header = near->qp_type == IBV_QPT_UD ? GRH : 0;
	struct ibv_send_wr send = { .num_sge = PARTS };
	for (int byte = 0; byte < len; byte++)
		memory.from[byte] = rand();
	memset(memory.to, 0, sizeof memory.to);
	if (received)
		post_receive();

	send.sg_list = split(read ? memory.to : memory.from, len, PARTS);
	send.imm_data = IMMEDIATE;
	if (header) {
		send.wr.ud.ah = ah;
		send.wr.ud.remote_qpn = far->qp_num;
		send.wr.ud.remote_qkey = QKEY;
	} else {
		send.wr.rdma.remote_addr = (uintptr_t)(read ? memory.from : memory.to);
		send.wr.rdma.rkey = mr->rkey;
	}
	post(&send);
	/* The completions must survive a move to another ring. */
	if (flags & IBV_SEND_FENCE)
		CHECK(!ibv_resize_cq(cq, cq->cqe < 100 ? 200 : 50));
	for (int left = 1 + received; left; left--) {
		struct ibv_wc done = next(IBV_WC_SUCCESS);
		if (done.qp_num == far->qp_num)
			CHECK(done.byte_len == header + len && (!immediate || done.imm_data == IMMEDIATE));
	}
	if (near->qp_type == IBV_QPT_UC && !received)
		await_arrival(memory.to, len);
	CHECK(!memcmp(memory.to + header, memory.from, len) && !memory.to[header + len]);
}

/* The opcodes of a type are consecutive. */
static void exercise(enum ibv_qp_type type, int first, int last)
{
	struct ibv_qp_attr none = { 0 };
	near = create(type, 0);
	far = create(type, 8);
	for (int life = 0; life < 2; life++) {
		start(near, far);
		start(far, near);
		for (opcode = first; opcode <= last; opcode++) {
			int forms[] = { 0, IBV_SEND_FENCE | IBV_SEND_SOLICITED, IBV_SEND_INLINE };
			for (int form = 0; form < (opcode < IBV_WR_RDMA_READ ? 3 : 2); form++) {
				flags = IBV_SEND_SIGNALED | forms[form];
				opcode <= IBV_WR_RDMA_READ ? transfer() : atomic();
			}
		}
		post_receive();
		move(far, &none, IBV_QPS_ERR, 0);
		next(IBV_WC_WR_FLUSH_ERR);
		move(near, &none, IBV_QPS_RESET, 0);
		move(far, &none, IBV_QPS_RESET, 0);
	}
	CHECK(!ibv_destroy_qp(near) && !ibv_destroy_qp(far));
	near = NULL;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	CHECK(argc == 2 && devices && *devices && (context = ibv_open_device(*devices)));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 50, NULL, NULL, 0)));
	CHECK(mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC));
	path.is_global = path.port_num = 1;
	path.sl = 5;
	path.grh.sgid_index = atoi(argv[1]);
	path.grh.hop_limit = 64;
	path.grh.traffic_class = 104;
	CHECK(!ibv_query_gid(context, 1, path.grh.sgid_index, &path.grh.dgid) && (ah = ibv_create_ah(pd, &path)));

	exercise(IBV_QPT_RC, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD);
	exercise(IBV_QPT_UC, IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM);
	exercise(IBV_QPT_UD, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
	printf("%d requests checked\n", checked);
	return 0;
}
