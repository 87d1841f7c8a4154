// Makes a card count known amounts, and prints its figures as `ethtool -S` does.
//
//   counters rdma GID_INDEX   has queue pairs that are connected to themselves retry and fail
//   counters frames           sends 7 pause frames and 9 broadcasts of 1000 bytes from eth0
//   counters list             prints eth0's statistics

#include <infiniband/verbs.h>
#include <linux/ethtool.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

// Each of `sends` empty requests ends with `status`. The sender starts at packet 100.
static void provoke(int gid_index, int opcode, int expected_psn, int sends, int status) {
    struct ibv_context *card = ibv_open_device(ibv_get_device_list(NULL)[0]);
    CHECK(card);
    struct ibv_cq *cq = ibv_create_cq(card, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {8, 8, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
    };
    struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(card), &init);
    CHECK(qp);
    struct ibv_qp_attr a = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .rq_psn = expected_psn, .sq_psn = 100,
        .min_rnr_timer = 1, .timeout = 14, .retry_cnt = 4, .rnr_retry = 2,
        .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
    };
    a.ah_attr.is_global = a.ah_attr.port_num = 1;
    a.ah_attr.grh.sgid_index = gid_index;
    a.ah_attr.grh.hop_limit = 64;
    CHECK(!ibv_query_gid(card, 1, gid_index, &a.ah_attr.grh.dgid));
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    a.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    a.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
    while (sends--) {
        struct ibv_send_wr request = {.opcode = opcode}, *bad;
        struct ibv_wc done;
        CHECK(!ibv_post_send(qp, &request, &bad));
        while (ibv_poll_cq(cq, 1, &done) == 0) {}
        CHECK(done.status == status);
    }
    CHECK(!ibv_destroy_qp(qp));
}

static void send_frames(void) {
    int raw = socket(AF_PACKET, SOCK_RAW, 0);
    struct sockaddr_ll to = {.sll_family = AF_PACKET, .sll_ifindex = if_nametoindex("eth0")};
    unsigned char pause[60] = {1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 8, 0, 1, 0xc3, 0x50};
    unsigned char other[1000] = {255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0, 9, 0x88, 0xb5};
    for (int i = 0; i < 7; i++)
        CHECK(sendto(raw, pause, sizeof pause, 0, (void *)&to, sizeof to) > 0);
    for (int i = 0; i < 9; i++)
        CHECK(sendto(raw, other, sizeof other, 0, (void *)&to, sizeof to) > 0);
}

// Asks eth0 for a list, whose header of 32-bit words starts with the command.
static void *ask(unsigned command, unsigned second) {
    struct ifreq request = {0};
    unsigned *list = calloc(1, 1 << 20);
    list[0] = command, list[1] = second;
    strcpy(request.ifr_name, "eth0");
    request.ifr_data = (void *)list;
    CHECK(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCETHTOOL, &request));
    return list;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "rdma")) {
        int gid_index = atoi(argv[2]);
        provoke(gid_index, IBV_WR_SEND, 100, 1, IBV_WC_RNR_RETRY_EXC_ERR);
        provoke(gid_index, IBV_WR_RDMA_WRITE, 200, 6, IBV_WC_SUCCESS);
        for (int i = 0; i < 2; i++)
            provoke(gid_index, IBV_WR_RDMA_WRITE, 50, 1, IBV_WC_RETRY_EXC_ERR);
    } else if (!strcmp(argv[1], "frames")) {
        send_frames();
    } else {
        struct ethtool_gstrings *names = ask(ETHTOOL_GSTRINGS, ETH_SS_STATS);
        struct ethtool_stats *values = ask(ETHTOOL_GSTATS, 0);
        for (unsigned i = 0; i < values->n_stats; i++)
            printf("%.32s:%llu\n", names->data + i * ETH_GSTRING_LEN, values->data[i]);
    }
    return 0;
}
