/* Connections that the manager or a client must refuse. Each rank prints the error that it got. */
#include "manager/client.h"

static void print_refusal(int rc, const char *why)
{
    CHECK(rc < 0);
    printf("refused %s: %s\n", strerrorname_np(-rc), why);
}

/* One rank asks, and both must hear why not. */
static void be_refused(struct client *client, int asker)
{
    const struct contact *contact = &client->contacts[1 - me];

    if (me == asker) {
        int rc = client_connect(client, 1 - me);
        print_refusal(rc, wu_error());
    }
    SERVE_UNTIL(contact->disconnected);
    if (me != asker)
        print_refusal(contact->error, contact->why);
    CHECK(!contact->connected && !wu_cm_lane(client->cm, 1 - me, 0));
    OK(wu_barrier(job));
}

static void fail_with(struct client *client)
{
    client_begin(client);
    be_refused(client, 0);
    client_close(client);
}

/* For a network or settings that allow no connection. */
CASE(fail_to_connect, .ranks = 2, .start = JOINED)
{
    fail_with(&(struct client){"failing", .lanes = 1});
}

CASE(fail_with_datagrams, .ranks = 2, .start = JOINED)
{
    fail_with(&(struct client){"failing", 1, .datagrams = true});
}

CASE(disagree_on_lanes, .ranks = 2, .start = JOINED)
{
    fail_with(&(struct client){"odd", .lanes = me ? 3 : 2});
}

CASE(disagree_on_type, .ranks = 2, .start = JOINED)
{
    fail_with(&(struct client){"odd", 1, .datagrams = me});
}

static int refuse_in_describe(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)client, (void)rank, (void)attr;
    return -EDQUOT;
}

static int refuse_in_prepare(struct client *client, int rank)
{
    (void)client, (void)rank;
    return -EDQUOT;
}

static int ask_too_much(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)client, (void)rank;
    attr->cap.max_send_sge = 100000;
    return 0;
}

/* Each rank refuses in each way, and a connection still works afterwards. */
CASE(refuse_and_relent, .ranks = 2, .start = JOINED)
{
    struct client client = {"fickle", .lanes = 2};

    client_begin(&client);
    for (int turn = 0; turn < 6; turn++) {
        check_context("turn %d", turn);
        int way = turn % 2 == me ? turn / 2 : -1;
        client.describing = way == 0 ? refuse_in_describe : way == 2 ? ask_too_much : NULL;
        client.preparing = way == 1 ? refuse_in_prepare : NULL;
        client.contacts[1 - me].disconnected = 0;
        OK(wu_barrier(job));
        be_refused(&client, 1 - turn % 2);
    }
    client.describing = NULL;
    OK(wu_barrier(job));
    if (me == 1)
        OK(client_connect(&client, 0));
    client_greet(&client, 1 - me);
    OK(wu_barrier(job));
    client_close(&client);
}

static int change_an_attribute(struct client *client, int rank, wu_lane_attr *attr)
{
    static uint8_t calls;
    const char *name = arguments[0];

    (void)client, (void)rank;
    if (strcmp(name, "mtu") == 0)
        attr->mtu = IBV_MTU_256;
    attr->timeout -= strcmp(name, "timeout") == 0;
    attr->retry_count -= strcmp(name, "retry_count") == 0;
    attr->rnr_retry -= strcmp(name, "rnr_retry") == 0;
    if (strcmp(name, "traffic_class") == 0)
        attr->traffic_class = 4 * calls++;
    return 0;
}

/* Each argument names an attribute of a lane, which rank 1 changes. */
CASE(fail_with_attributes, .ranks = 2, .start = JOINED)
{
    for (; *arguments; arguments++)
        fail_with(&(struct client){*arguments, 2, .describing = me ? change_an_attribute : NULL});
}

static int exceed_a_range(struct client *client, int rank, wu_lane_attr *attr)
{
    const char *names[] = {"rd_atomic", "service_level", "timeout", "retry_count", "rnr_retry"};
    uint8_t *fields[] = {&attr->rd_atomic, &attr->service_level, &attr->timeout, &attr->retry_count,
                         &attr->rnr_retry};

    (void)rank;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(client->name, names[i]) == 0)
            *fields[i] = 200;
    if (strcmp(client->name, "access") == 0)
        attr->access = 0x200;
    return 0;
}

/* Each argument names an attribute of a lane, to which rank 1 gives a value that none takes. */
CASE(fail_out_of_range, .ranks = 2, .start = JOINED)
{
    for (; *arguments; arguments++)
        fail_with(&(struct client){*arguments, 1, .describing = me ? exceed_a_range : NULL});
}

/* Each argument is a setting with which to try. */
CASE(fail_to_open, .start = JOINED)
{
    for (char **setting = arguments; *setting; setting++) {
        wu_cm *cm;
        int rc = wu_cm_open(job, "failing", (const char *[]){*setting, NULL}, &cm);
        print_refusal(rc, wu_error());
    }
}

CASE(bad_calls_are_refused, .ranks = 2, .start = JOINED)
{
    struct client client = {"careless", .lanes = 1};
    wu_request *request;
    wu_cm *twin;

    wu_cm_close(NULL);
    EQUAL(wu_cm_connect(NULL, 0, &request), -EINVAL);
    SAME_TEXT(wu_error(), "wu_cm_connect: its first argument is NULL");
    EQUAL(wu_cm_open(NULL, "jobless", NULL, &twin), -EINVAL);
    SAME_TEXT(wu_error(), "wu_cm_open: the job is NULL");
    EQUAL(wu_cm_open(job, NULL, NULL, &twin), -EINVAL);
    client_open(&client);
    CHECK(wu_cm_open(job, client.name, NULL, &twin) < 0);
    CONTAINS(wu_error(), client.name);
    EQUAL(wu_cm_connect(client.cm, 1 - me, &request), -EINVAL);
    EQUAL(wu_cm_start(client.cm, &(wu_cm_client){sizeof(wu_cm_client), .lanes = 1}), -EINVAL);
    EQUAL(wu_cm_start(client.cm, &(wu_cm_client){0, .describe = NULL}), -EINVAL);
    client_start(&client);
    for (int rank = -1; rank <= ranks; rank += ranks + 1) {
        EQUAL(wu_cm_connect(client.cm, rank, &request), -EINVAL);
        CHECK(!wu_cm_lane(client.cm, rank, 0) && !wu_cm_info(client.cm, rank, "state"));
        wu_cm_disconnect(client.cm, rank);
    }
    wu_cm_disconnect(client.cm, 1 - me);
    CHECK(!wu_cm_lane(client.cm, 1 - me, 0) && !wu_cm_info(client.cm, 1 - me, "colour"));
    SAME_TEXT(wu_cm_info(client.cm, 1 - me, "state"), "idle");
    OK(wu_barrier(job));
    OK(client_connect(&client, 1 - me));
    client_greet(&client, 1 - me);
    OK(wu_barrier(job));
    client_close(&client);
}
