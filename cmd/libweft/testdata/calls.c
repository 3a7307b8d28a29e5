// Tests what only a caller in C can get wrong or see. The tests of the Python package cover the rest.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weft.h>

#define GIVES(want, call) check(__LINE__, #call, want, call)
#define OK(call) GIVES(0, call)
#define TRUE(condition) GIVES(1, !!(condition))

static void check(int line, const char *call, int want, int got)
{
	if (got != want) {
		fprintf(stderr, "calls.c:%d: %s gave %d, not %d; the last error is: %s\n", line, call, got, want, weft_last_error()->text);
		exit(1);
	}
}

static weft_endpoint client, server;
static weft_peer to_server, to_client;
static char addr[256], bytes[8];
#define BYTES weft_host(bytes, sizeof bytes)

static void connect_them(void)
{
	struct weft_status status;
	weft_peer again;
	OK(weft_open(NULL, &client));
	OK(weft_open(&(struct weft_config){0}, &server));
	int length = weft_addr(server, NULL, 0);
	GIVES(length, weft_addr(server, addr, 4));
	TRUE(strlen(addr) == 3);
	GIVES(length, weft_addr(server, addr, sizeof addr));
	OK(weft_connect(client, addr, WEFT_FOREVER, &to_server));
	OK(weft_connect(client, addr, WEFT_FOREVER, &again));
	TRUE(again == to_server);
	OK(weft_send(to_server, 1, weft_host((void *)1, 0), WEFT_FOREVER));
	OK(weft_recv(server, 1, 0, weft_host(NULL, 0), WEFT_FOREVER, &status));
	to_client = status.peer;
}

static void handles_are_checked(void)
{
	weft_request first, next;
	uint64_t key;
	OK(weft_start_recv(server, 1, 0, BYTES, &first));
	OK(weft_close(first));
	for (int i = 0; i < 1000; i++) { // one of these takes its slot
		OK(weft_start_recv(server, 1, 0, BYTES, &next));
		GIVES(WEFT_ECLOSED, weft_cancel(first, NULL));
		GIVES(WEFT_PENDING, weft_test(next, NULL));
		OK(weft_close(next));
	}
	GIVES(WEFT_ECLOSED, weft_close(first));
	GIVES(WEFT_EINVAL, weft_close(0));
	GIVES(WEFT_EINVAL, weft_send(server, 1, BYTES, 0));
	TRUE(strstr(weft_last_error()->text, "not the handle of any peer"));
	for (uint64_t noise = 1, i = 0; i < 1000; i++) {
		noise = noise * 6364136223846793005u + 1;
		TRUE(weft_key(noise, &key) < 0 && weft_wait(noise >> i % 32, 0, NULL) < 0);
	}
}

static void arguments_are_checked(void)
{
	weft_handle h;
	size_t index;
	GIVES(WEFT_EINVAL, weft_open(NULL, NULL));
	GIVES(WEFT_EINVAL, weft_start_send(to_server, 1, BYTES, NULL));
	GIVES(WEFT_EINVAL, weft_send(to_server, 1, weft_host(NULL, 1), 0));
	GIVES(WEFT_EINVAL, weft_send(to_server, 1, weft_host(bytes, -1), 0));
	GIVES(WEFT_EINVAL, weft_connect(client, NULL, 1000, &h));
	GIVES(WEFT_EINVAL, weft_expose(server, BYTES, 4, &h));
	GIVES(WEFT_EINVAL, weft_new_batch(1, BYTES, (struct weft_extent[]){{0, 0, 8}, {1, 0, 8}}, 2, &h));
	TRUE(weft_last_error()->extent == 1 && weft_last_error()->rank == -1);
	GIVES(WEFT_EINVAL, weft_wait_any(&server, 1, 0, &index));
	OK(weft_join(&(struct weft_join_config){.launcher = "none"}, WEFT_FOREVER, &h));
	GIVES(WEFT_EINVAL, weft_run(h, NULL, 0));
	GIVES(WEFT_EINVAL, weft_run(h, &(struct weft_collective){.kind = -1}, 0));
	GIVES(WEFT_EINVAL, weft_run(h, &(struct weft_collective){.type = 99}, 0));
	GIVES(WEFT_EINVAL, weft_run(h, &(struct weft_collective){.op = -1}, 0));
	OK(weft_run(h, &(struct weft_collective){.kind = WEFT_BARRIER}, WEFT_FOREVER));
	OK(weft_close(h));
}

static void a_queue_is_readable_while_it_has_tokens(void)
{
	weft_queue queue;
	weft_request requests[2];
	uint64_t token, sum = 0;
	struct pollfd ready = {.events = POLLIN};
	OK(weft_new_queue(&queue, &ready.fd));
	for (int i = 0; i < 2; i++) {
		OK(weft_start_recv(to_client, i, 0, BYTES, &requests[i]));
		OK(weft_watch(queue, requests[i], 10 + i));
	}
	GIVES(0, poll(&ready, 1, 5));
	OK(weft_send(to_server, 0, weft_host("a", 1), WEFT_FOREVER));
	GIVES(WEFT_ECANCELED, weft_cancel(requests[1], NULL));
	for (int i = 0; i < 2; i++) {
		GIVES(1, poll(&ready, 1, 60000));
		GIVES(1, weft_take(queue, &token, 1));
		sum += token;
	}
	TRUE(sum == 21 && bytes[0] == 'a');
	GIVES(0, poll(&ready, 1, 0));
	GIVES(0, weft_take(queue, &token, 1));
	OK(weft_close(queue));
}

static volatile sig_atomic_t alarmed;
static void on_alarm(int number) { alarmed = number; }
static bool is_set(void *flag) { return *(volatile sig_atomic_t *)flag; }

static void *time_out(void *unused)
{
	GIVES(WEFT_ETIMEDOUT, weft_recv(to_client, 7, 0, BYTES, 50, NULL));
	return unused;
}

static void interrupts_and_errors_are_each_threads_own(void)
{
	pthread_t other;
	signal(SIGALRM, on_alarm);
	OK(weft_on_interrupt(is_set, (void *)&alarmed));
	ualarm(10000, 0);
	GIVES(WEFT_ECANCELED, weft_recv(to_client, 7, 0, BYTES, WEFT_FOREVER, NULL));
	OK(pthread_create(&other, NULL, time_out, NULL));
	OK(pthread_join(other, NULL));
	GIVES(WEFT_ECANCELED, weft_last_error()->code);
	OK(weft_on_interrupt(NULL, NULL));
}

static void a_child_gets_an_error(void)
{
	int status;
	pid_t child = fork();
	if (!child)
		exit(weft_send(to_server, 1, BYTES, WEFT_FOREVER) != WEFT_EFORKED || !strstr(weft_last_error()->text, "forked"));
	TRUE(waitpid(child, &status, 0) == child && !status);
	OK(weft_send(to_server, 1, BYTES, WEFT_FOREVER));
	OK(weft_recv(to_client, 1, 0, BYTES, WEFT_FOREVER, NULL));
}

static void lost_peers_are_forgotten_in_the_end(void)
{
	enum { KEPT = 4096, ALL = 3 * KEPT + 8 };
	static weft_peer peers[ALL];
	for (int i = 0; i < ALL; i++) {
		struct weft_status status;
		weft_endpoint visitor;
		weft_peer peer;
		OK(weft_open(&(struct weft_config){.no_listen = true}, &visitor));
		OK(weft_connect(visitor, addr, WEFT_FOREVER, &peer));
		OK(weft_send(peer, 2, BYTES, WEFT_FOREVER));
		OK(weft_recv(server, 2, 0, BYTES, WEFT_FOREVER, &status));
		OK(weft_close(visitor));
		peers[i] = status.peer;
		if (i >= KEPT)
			GIVES(WEFT_EPEERLOST, weft_check(peers[i - KEPT]));
	}
	GIVES(WEFT_ECLOSED, weft_check(peers[0]));
	OK(weft_check(to_client));
}

int main(void)
{
	connect_them();
	handles_are_checked();
	arguments_are_checked();
	a_queue_is_readable_while_it_has_tokens();
	interrupts_and_errors_are_each_threads_own();
	a_child_gets_an_error();
	if (getenv("WEFT_CI_ALL"))
		lost_peers_are_forgotten_in_the_end();
	OK(weft_close(client));
	GIVES(WEFT_ECLOSED, weft_send(to_server, 1, BYTES, 0));
	GIVES(WEFT_EPEERLOST, weft_recv(to_client, 1, 0, BYTES, WEFT_FOREVER, NULL));
	OK(weft_close(server));
	return 0;
}
