/* Clients that describe bad lanes, make bad calls, or pull out inside a callback. */
#include "manager/client.h"

static struct ibv_pd *foreign_pd;

static int spoil_a_lane(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)rank;
    if (strcmp(client->name, "no-cq") == 0)
        attr->recv_cq = NULL;
    else if (strcmp(client->name, "foreign-pd") == 0)
        attr->pd = foreign_pd;
    else if (strcmp(client->name, "type") == 0)
        attr->type = IBV_QPT_UC;
    else
        attr->mtu = (enum ibv_mtu)1024; /* bytes, where the enum is meant */
    return 0;
}

/* Each argument names a mistake of rank 1's. Both ranks print why they were refused. */
CASE(describe_bad_lanes, .ranks = 2, .start = JOINED)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;

    CHECK(context && (foreign_pd = ibv_alloc_pd(context)));
    for (; *arguments; arguments++) {
        struct client client = {*arguments, 1, .describing = me ? spoil_a_lane : NULL};
        client_begin(&client);
        if (me == 0)
            EQUAL(client_connect(&client, 1), -EINVAL);
        SERVE_UNTIL(client.contacts[1 - me].disconnected);
        printf("%s\n", client.contacts[1 - me].why);
        OK(wu_barrier(job));
        client_close(&client);
    }
    OK(ibv_dealloc_pd(foreign_pd));
    OK(ibv_close_device(context));
    ibv_free_device_list(devices);
}

static void refuse_to_open(void)
{
    const char *const of_the_job[] = {"transports=tcp", NULL};
    char name[200] = "";
    wu_cm *cm;

    REFUSED(wu_cm_open(job, name, NULL, &cm), EINVAL, "a client's name has 1 to");
    memset(name, 'x', sizeof name - 1);
    REFUSED(wu_cm_open(job, name, NULL, &cm), EINVAL, "has 199");
    REFUSED(wu_cm_open(job, "x", of_the_job, &cm), EINVAL, "one of the names device, gid_index");
    CHECK(!cm);
}

static void refuse_to_join(wu_cm *cm)
{
    const wu_lane *lane = &(wu_lane){0};

    REFUSED(wu_cm_join(cm, NULL, NULL, 0, &lane), EINVAL, "`group`");
    CHECK(!lane);
    REFUSED(wu_cm_join(cm, "239.1.2.3", NULL, 6, &lane), EINVAL, "give 0 or WU_SEND_ONLY");
    REFUSED(wu_cm_join(cm, "10.1.2.3", NULL, 0, &lane), EINVAL, "10.1.2.3");
    REFUSED(wu_cm_join(cm, "239.1.2.3", NULL, 0, &lane), ENODEV, "has no multicast: use UDP");
}

CASE(misuse_a_client, .ranks = 2, .start = JOINED)
{
    struct client client = {"misused", .lanes = 1};
    struct {
        wu_cm_client known;
        long added;
    } newer = {{sizeof newer, .lanes = 1}, 1};

    refuse_to_open();
    client_open(&client);
    REFUSED(wu_cm_start(client.cm, &newer.known), EINVAL, "sets a field that wireup");
    client_start(&client);
    newer.added = 0;
    REFUSED(wu_cm_start(client.cm, &newer.known), EALREADY, "has been started before");
    refuse_to_join(client.cm);
    OK(client_connect(&client, 1 - me));
    client_greet(&client, 1 - me);
    OK(wu_barrier(job));
    client_close(&client);
}

/* ---- Inside callbacks. The arguments are the callback, and the rank that acts in it. ---- */

static void (*action)(struct client *client, int rank);
static bool has_acted;

static void act(struct client *client, int rank)
{
    CHECK(!has_acted);
    has_acted = true;
    action(client, rank);
}

static int act_in_prepare(struct client *client, int rank)
{
    act(client, rank);
    return 0;
}

static int act_in_describe(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)attr;
    return act_in_prepare(client, rank);
}

/* Rank 1's client hears nothing of a connection that rank 0 drops before it has offered one. */
static bool is_unheard(void)
{
    return strcmp(arguments[0], "describe") == 0 && number_argument(1) == 0;
}

/* Rank 0 asks. Returns whether this rank is the one that has acted. */
static bool connect_and_act(struct client *client)
{
    bool acts = me == number_argument(1);
    wu_request *request = NULL;

    if (acts && strcmp(arguments[0], "describe") == 0)
        client->describing = act_in_describe;
    else if (acts && strcmp(arguments[0], "prepare") == 0)
        client->preparing = act_in_prepare;
    else if (acts)
        client->on_connected = act;
    client_begin(client);
    OK(wu_barrier(job));
    mark(numbered("began", me)); /* so that nobody gives up on a rank in that barrier */
    serve_until_mark(numbered("began", 1 - me));
    if (me == 0)
        OK(wu_cm_connect(client->cm, 1, &request));
    int rc = finish(&request); /* the handshake may outrun the act */
    CHECK(rc == -ECONNRESET || rc == 0);
    SERVE_UNTIL(acts ? has_acted : is_unheard() || client->contacts[1 - me].disconnected);
    return acts;
}

static void close_manager(struct client *client, int rank)
{
    (void)rank;
    wu_cm_close(client->cm);
    client->cm = NULL;
}

CASE(close_in_a_callback, .ranks = 2, .start = JOINED)
{
    struct client client = {"brief", .lanes = 1}, successor = client;

    action = close_manager;
    bool is_told = !connect_and_act(&client) && !is_unheard();
    OK(wu_barrier(job));
    EQUAL(client.contacts[1 - me].disconnected, is_told);
    if (is_told)
        CONTAINS(client.contacts[1 - me].why, "closed its client");
    client_close(&client);
    OK(wu_barrier(job));

    client_begin(&successor);
    OK(client_connect(&successor, 1 - me));
    client_greet(&successor, 1 - me);
    OK(wu_barrier(job));
    client_close(&successor);
}

static void give_up(struct client *client, int rank)
{
    (void)client;
    OK(wu_disconnect(job, rank));
    OK(wu_disconnect(job, rank));
}

CASE(give_up_in_a_callback, .ranks = 2, .start = JOINED, .parts = true)
{
    struct client client = {"impatient", .lanes = 1};

    action = give_up;
    connect_and_act(&client);
    serve_until_state(1 - me, "failed");
    CHECK(!wu_cm_lane(client.cm, 1 - me, 0));
    REFUSED(wu_send(job, 1 - me, 1, NULL, 0), ECONNRESET, "asked for that in a callback");
    client_close(&client);
}

static void send_and_give_up(struct client *client, int rank)
{
    static const int last_words = 42;
    wu_request *request;

    OK(wu_isend(job, rank, 1, &last_words, sizeof last_words, &request));
    OK(wu_wait(&request, NULL, 0));
    give_up(client, rank);
}

CASE(send_and_give_up_in_a_callback, .ranks = 2, .parts = true)
{
    struct client client = {"curt", .lanes = 1};
    int words = 0;

    action = send_and_give_up;
    bool acts = connect_and_act(&client);
    serve_until_state(1 - me, "failed");
    if (!acts) {
        OK(wu_recv(job, 1 - me, 1, &words, sizeof words, NULL));
        EQUAL(words, 42);
    }
    client_close(&client);
}

enum { BURST = 10 };

/* The pause lets the clock tick, which would make any other wu_send flush the burst first. */
static void send_after_a_burst(struct client *client, int rank)
{
    wu_request *requests[BURST];
    int numbers[BURST + 1];

    (void)client;
    for (int i = 0; i <= BURST; i++)
        numbers[i] = i;
    for (int i = 0; i < BURST; i++)
        OK(wu_isend(job, rank, 1, &numbers[i], sizeof *numbers, &requests[i]));
    usleep(20000);
    OK(wu_send(job, rank, 1, &numbers[BURST], sizeof *numbers));
    finish_all(requests, BURST);
    mark("sent");
}

CASE(keep_order_in_a_callback, .ranks = 2)
{
    struct client client = {"talkative", .lanes = 1};
    wu_request *request = NULL;

    action = send_after_a_burst;
    client.on_connected = me == 0 ? act : NULL;
    client_begin(&client);
    OK(wu_barrier(job));
    if (me == 0)
        OK(outcome(wu_cm_connect(client.cm, 1, &request), &request));
    serve_until_mark("sent");
    for (int i = 0, number; me == 1 && i <= BURST; i++) {
        OK(wu_recv(job, 0, 1, &number, sizeof number, NULL));
        EQUAL(number, i);
    }
    OK(wu_barrier(job));
    client_close(&client);
}

static int describe_only(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    const struct client *client = arg;

    (void)rank, (void)lane;
    attr->pd = client->pd;
    attr->send_cq = attr->recv_cq = client->cq;
    return 0;
}

static int claim_too_much(void *arg, int rank, void *hello)
{
    (void)arg, (void)rank, (void)hello;
    return WU_HELLO_MAX + 1;
}

CASE(give_too_long_a_hello, .ranks = 1, .start = JOINED)
{
    struct client client = {"wordy", .lanes = 1};

    client_open(&client);
    OK(wu_cm_start(client.cm, &(wu_cm_client){sizeof(wu_cm_client), &client, 1, describe_only,
                                              .prepare = claim_too_much}));
    REFUSED(client_connect(&client, 0), EMSGSIZE, "returned 257, but a hello has at most 256");
    client_close(&client);
}

/* The manager must close it, without a call to a program that thinks that it has finished. */
CASE(leave_without_closing, .ranks = 2, .start = JOINED, .parts = true)
{
    static struct client client = {"forgotten", .lanes = 1};

    client_begin(&client);
    OK(client_connect(&client, 1 - me));
    client_greet(&client, 1 - me);
    if (me == 1) {
        serve_until_mark("greeted");
        leave();
        EQUAL(client.contacts[0].disconnected, 0);
        return;
    }
    mark("greeted");
    SERVE_UNTIL(client.contacts[1].disconnected);
    CONTAINS(client.contacts[1].why, "rank 1 ");
    CHECK(!wu_cm_lane(client.cm, 1, 0));
    client_close(&client);
}
