/* A Linux client of the echo service. It sends messages of many lengths, and checks each echo.
 * Build: cc -o client client.c -lrdmacm -libverbs
 * Usage: client ADDRESS */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7000"
enum { MESSAGE = 4096, ROUNDS = 100 };

static struct { char sent[MESSAGE], echoed[MESSAGE]; } memory;

static void check(int is_well, const char *call)
{
	if (!is_well) {
		perror(call);
		exit(1);
	}
}

static void check_completion(int count, const struct ibv_wc *done)
{
	check(count == 1, "waiting for a completion");
	if (done->status != IBV_WC_SUCCESS) {
		fprintf(stderr, "a request failed: %s\n", ibv_wc_status_str(done->status));
		exit(1);
	}
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *server;
	struct ibv_qp_init_attr queues = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;
	struct ibv_wc done;

	if (argc != 2) {
		fprintf(stderr, "usage: %s ADDRESS\n", argv[0]);
		return 2;
	}
	check(!rdma_getaddrinfo(argv[1], PORT, &hints, &server), "rdma_getaddrinfo");
	check(!rdma_create_ep(&id, server, NULL, &queues), "rdma_create_ep");
	struct ibv_mr *region = rdma_reg_msgs(id, &memory, sizeof memory);
	check(region != NULL, "rdma_reg_msgs");
	check(!rdma_connect(id, NULL), "rdma_connect");

	for (int round = 1; round <= ROUNDS; round++) {
		size_t len = round * MESSAGE / ROUNDS;
		for (size_t at = 0; at < len; at++)
			memory.sent[at] = rand();
		check(!rdma_post_recv(id, NULL, memory.echoed, MESSAGE, region), "rdma_post_recv");
		check(!rdma_post_send(id, NULL, memory.sent, len, region, 0), "rdma_post_send");
		check_completion(rdma_get_send_comp(id, &done), &done);
		check_completion(rdma_get_recv_comp(id, &done), &done);
		if (done.byte_len != len || memcmp(memory.sent, memory.echoed, len)) {
			fprintf(stderr, "message %d came back changed\n", round);
			return 1;
		}
	}
	check(!rdma_disconnect(id), "rdma_disconnect");
	printf("%d messages came back unchanged\n", ROUNDS);
	return 0;
}
