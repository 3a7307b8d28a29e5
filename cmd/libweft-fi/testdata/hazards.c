// Habits of correct C programs that a Go runtime in the process must not harm. With no
// argument it lists its cases, and with one it runs that case.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <ucontext.h>

#include "rig.h"
#include <rdma/providers/fi_prov.h>

static int threads(void)
{
	int count = -2;
	DIR *dir = opendir("/proc/self/task");
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static int status_of(pid_t child)
{
	int status;
	IS(waitpid(child, &status, 0), child);
	return status;
}

static void exchange(void)
{
	char got[8] = "";
	OK(fi_recv(b.ep, got, sizeof got, NULL, FI_ADDR_UNSPEC, CONTEXT(1)) | fi_inject(a.ep, "hello", 5, b.addr));
	DONE(b, 1);
	SAME(got, "hello");
}

// work spends time inside Go, and leaves garbage there.
static void work(void)
{
	struct fid_av *other;
	OK(fi_av_open(domain, &(struct fi_av_attr){.count = 1000}, &other, NULL));
	CLOSE(other);
	exchange();
}

static bool lists_weft(const char *name)
{
	struct fi_info *asked = fi_allocinfo(), *list = NULL;
	asked->fabric_attr->prov_name = name ? strdup(name) : NULL;
	asked->ep_attr->type = FI_EP_RDM;
	fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, asked, &list);
	bool found = false;
	for (struct fi_info *i = list; i; i = i->next)
		found |= !strcmp(i->fabric_attr->prov_name, "weft");
	fi_freeinfo(list);
	fi_freeinfo(asked);
	return found;
}

static void a_program_that_does_not_choose_weft_gets_no_runtime(void)
{
	setenv("OMPI_MCA_mtl_ofi_provider_exclude", "shm,weft", 1);
	setenv("SOME_PROVIDER", "^weft", 1);
	IS(lists_weft(NULL) || lists_weft("tcp") || lists_weft("tcp;ofi_rxm") || lists_weft("^shm"), false);
	IS(threads(), 1);
	struct sigaction action;
	for (int number = 1; number < SIGRTMIN; number++)
		if (!sigaction(number, NULL, &action) && action.sa_flags & SA_ONSTACK)
			IS(number, 0);
	setenv("OMPI_MCA_mtl_ofi_provider_include", "psm2,weft", 1);
	IS(lists_weft(NULL), true);
	IS(threads() > 1, true);
}

static void fi_provider_chooses_weft(void)
{
	setenv("FI_PROVIDER", "weft", 1);
	IS(lists_weft(NULL), true);
}

static void fi_provider_keeps_the_runtime_out(void)
{
	setenv("FI_PROVIDER", "tcp", 1);
	setenv("FI_WEFT_PROVIDER", "shm", 1);
	IS(lists_weft(NULL), false);
	IS(threads(), 1);
}

static uint32_t pretended_version;

// The plug-in finds this one before libfabric's.
uint32_t fi_version(void) { return pretended_version ?: ((uint32_t (*)(void))dlsym(RTLD_NEXT, "fi_version"))(); }

static char *plugin_path(void)
{
	char *path;
	IS(asprintf(&path, "%s/libweft-fi.so", getenv("FI_PROVIDER_PATH")) > 0, true);
	return path;
}

static void the_provider_is_as_new_as_the_library(void)
{
	struct fi_provider *(*describe)(void) = dlsym(dlopen(plugin_path(), RTLD_NOW), "fi_prov_ini");
	pretended_version = FI_VERSION(3, 1);
	IS(describe()->fi_version, FI_VERSION(3, 1));
	pretended_version = 0;
	OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
}

static int port_of(struct end *e)
{
	struct sockaddr_in name;
	OK(fi_getname(&e->ep->fid, &name, &(size_t){sizeof name}));
	return ntohs(name.sin_port);
}

static void variables_count_whenever_they_are_set(void)
{
	setenv("FI_TCP_PORT_LOW_RANGE", "21000", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "21099", 1);
	open_domain(FI_EP_RDM, FI_MSG);
	open_end(&a, info);
	IS(port_of(&a) / 100, 210);
	setenv("FI_TCP_PORT_LOW_RANGE", "21100", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "21199", 1);
	open_end(&b, info);
	IS(port_of(&b) / 100, 211);
	close_end(&b);
	unsetenv("FI_TCP_PORT_LOW_RANGE");
	unsetenv("FI_TCP_PORT_HIGH_RANGE");
	open_end(&b, info);
	IS(port_of(&b) / 200 != 105, true);
	IS(getenv("GODEBUG"), NULL);
}

static void blocked_signals_wait_for_the_program(void)
{
	open_pair(FI_EP_RDM, FI_MSG);
	for (int i = 0; i < 20; i++)
		work();
	const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGALRM, SIGCHLD, SIGPROF, SIGURG, SIGPIPE, SIGRTMIN, SIGRTMIN + 1};
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
		sigaddset(&set, numbers[i]);
	OK(sigprocmask(SIG_BLOCK, &set, NULL));
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
		OK(kill(getpid(), numbers[i]));
	for (int i = 0; i < 20; i++)
		work();
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
		sigemptyset(&set);
		sigaddset(&set, numbers[i]);
		IS(sigtimedwait(&set, NULL, &(struct timespec){0}), numbers[i]);
	}
}

static void *call_weft(void *unused)
{
	IS(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
	return NULL;
}

static void a_mask_and_its_pending_signals_outlast_the_first_call(void)
{
	const int numbers[] = {SIGCHLD, SIGPROF, SIGRTMIN, SIGRTMIN};
	sigset_t set, after;
	sigemptyset(&set);
	for (int i = 0; i < 4; i++)
		OK(sigaddset(&set, numbers[i]) || sigprocmask(SIG_SETMASK, &set, NULL) || sigqueue(getpid(), numbers[i], (union sigval){i}));
	open_pair(FI_EP_RDM, FI_MSG);
	exchange();
	pthread_t other;
	OK(pthread_create(&other, NULL, call_weft, NULL) || pthread_join(other, NULL));
	OK(sigprocmask(SIG_SETMASK, NULL, &after));
	for (int number = 1; number < NSIG; number++)
		IS(sigismember(&after, number), sigismember(&set, number));
	for (int i = 0; i < 4; i++) {
		siginfo_t got;
		IS(sigtimedwait(&set, &got, &(struct timespec){0}), numbers[i]);
		IS(got.si_value.sival_int, i);
	}
	struct sigaction action;
	OK(sigaction(SIGPROF, NULL, &action) || action.sa_handler != SIG_DFL);
}

static void write_to_read_only_memory(void)
{
	struct fid_mr *mr;
	OK(fi_mr_reg(domain, mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, FI_REMOTE_WRITE, 0, 5, 0, &mr, NULL));
	OK(fi_write(a.ep, "x", 1, NULL, b.addr, 0, 5, CONTEXT(1)));
	FAILED(a, 1, FI_EACCES);
	CLOSE(mr);
}

static void a_thread_that_blocks_every_signal_survives_a_peers_fault(void)
{
	sigset_t all;
	OK(sigfillset(&all) || sigprocmask(SIG_SETMASK, &all, NULL));
	open_pair(FI_EP_RDM, FI_RMA);
	write_to_read_only_memory();
}

static void an_entry_from_putenv_still_follows_its_buffer(void)
{
	static char variable[] = "STEP=1";
	open_domain(FI_EP_RDM, FI_MSG);
	OK(putenv(variable));
	open_end(&a, info);
	variable[5] = '2';
	SAME(getenv("STEP"), "2");
}

static void an_entry_with_no_value_is_left_alone(void)
{
	static char entry[] = "BARE=";
	open_domain(FI_EP_RDM, FI_MSG);
	OK(putenv(entry));
	entry[4] = 0; // as exec may pass it
	open_end(&a, info);
	IS(getenv("BARE"), NULL);
}

static volatile sig_atomic_t handled;

static void count(int number) { handled++; }

// Go may make a thread at any time, which then queues one SIGURG for itself. See internal/cshared.
static void count_unless_a_new_threads(int number, siginfo_t *about, void *unused)
{
	handled += about->si_code != SI_QUEUE || gettid() == getpid();
}

static void go_sends_the_program_no_signal(void)
{
	open_pair(FI_EP_RDM, FI_MSG);
	OK(sigaction(SIGURG, &(struct sigaction){.sa_sigaction = count_unless_a_new_threads, .sa_flags = SA_SIGINFO}, NULL));
	for (int i = 0; i < 300; i++) {
		work();
		OK(usleep(1));
	}
	IS(handled, 0);
}

static void use_stack(int number)
{
	volatile char frame[200 << 10];
	for (size_t i = 0; i < sizeof frame; i += 64)
		frame[i] = 0xa5;
	handled++;
}

static void *work_under_a_timer(void *unused)
{
	sigset_t set;
	sigemptyset(&set);
	OK(pthread_sigmask(SIG_SETMASK, &set, NULL));
	for (handled = 0; handled < 300;)
		work();
	return NULL;
}

#ifdef __aarch64__
enum { MOVES_HANDLERS = true }; // those that come before the first call
#else
enum { MOVES_HANDLERS = false };
#endif

static void a_handler_needs_no_alternate_stack(void)
{
	if (MOVES_HANDLERS)
		signal(SIGALRM, use_stack);
	open_pair(FI_EP_RDM, FI_MSG);
	if (!MOVES_HANDLERS)
		signal(SIGALRM, use_stack);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
	work_under_a_timer(NULL);
	sigset_t set;
	sigfillset(&set);
	OK(pthread_sigmask(SIG_SETMASK, &set, NULL));
	pthread_t other;
	OK(pthread_create(&other, NULL, work_under_a_timer, NULL) || pthread_join(other, NULL));
}

static __thread int stack_queries;

// The plug-in finds this one before the C library's, which may read /proc/self/maps.
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attr)
{
	stack_queries++;
	return ((__typeof__(&pthread_getattr_np))dlsym(RTLD_NEXT, "pthread_getattr_np"))(thread, attr);
}

static void calls_from_a_user_level_thread_do_not_look_up_the_stack(void)
{
	static char stack[256 << 10];
	ucontext_t outer, inner;
	open_pair(FI_EP_RDM, FI_MSG);
	int before = stack_queries;
	IS(before > 0, true);
	for (int i = 0; i < 10; i++) {
		OK(getcontext(&inner));
		inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
		inner.uc_link = &outer;
		makecontext(&inner, work, 0);
		OK(swapcontext(&outer, &inner));
		work();
	}
	IS(stack_queries, before);
}

static void earlier_actions_stay_as_they_were(void)
{
	signal(SIGUSR1, count);
	signal(SIGFPE, count);
	signal(SIGPIPE, SIG_IGN);
	open_pair(FI_EP_RDM, FI_MSG);
	struct sigaction action;
	OK(sigaction(SIGUSR1, NULL, &action) || !(action.sa_flags & SA_ONSTACK) == MOVES_HANDLERS);
	OK(sigaction(SIGFPE, NULL, &action) || action.sa_handler != count);
	OK(sigaction(SIGPIPE, NULL, &action) || action.sa_handler != SIG_IGN);
}

// dies_by returns the signal that ends a process which uses Weft and then does something.
static int dies_by(void (*doing)(void))
{
	pid_t child = fork();
	if (child == 0) {
		open_pair(FI_EP_RDM, FI_MSG);
		doing();
		_exit(0);
	}
	int status = status_of(child);
	return WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status);
}

static void write_to_a_closed_pipe(void)
{
	int ends[2];
	OK(pipe(ends) || close(ends[0]));
	IS(write(ends[1], "", 1), -1);
}

static void raise_rtmin(void) { raise(SIGRTMIN); }

void crash_here(void) { *(volatile int *)8 = 1; }

static void find_the_crash(int number)
{
	void *frames[16];
	Dl_info place;
	for (int i = 0, n = backtrace(frames, 16); i < n; i++)
		if (dladdr(frames[i], &place) && place.dli_saddr == crash_here)
			_exit(42);
	_exit(1);
}

static void the_programs_own_faults_are_its_own(void)
{
	signal(SIGPIPE, SIG_DFL);
	signal(SIGSEGV, SIG_DFL); // a library that libfabric loads may have set one
	IS(dies_by(write_to_a_closed_pipe), SIGPIPE);
	IS(dies_by(raise_rtmin), SIGRTMIN);
	IS(dies_by(crash_here), SIGSEGV);
	backtrace(&(void *){0}, 1); // which loads a library
	signal(SIGSEGV, find_the_crash);
	IS(dies_by(crash_here), -42);
}

static void log_to_a_closed_pipe(void)
{
	int ends[2];
	OK(pipe(ends) || close(ends[0]));
	dup2(ends[1], 2);
	if (fi_ep_bind(a.ep, &domain->fid, 0) != -FI_EINVAL)
		_exit(1);
}

static void a_log_that_nobody_reads_ends_nothing(void)
{
	signal(SIGPIPE, SIG_DFL);
	OK(dies_by(log_to_a_closed_pipe));
	signal(SIGPIPE, SIG_IGN);
	OK(dies_by(log_to_a_closed_pipe));
}

static void a_child_forked_before_the_first_use_has_its_own_runtime(void)
{
	IS(lists_weft("tcp"), false); // the plug-in is loaded
	OK(dies_by(exchange));
	open_pair(FI_EP_RDM, FI_MSG);
	exchange();
}

// The peer forks a child that outlives it, and dies.
static void a_death_is_seen_despite_a_child(const char *provider)
{
	setenv("FI_WEFT_PROVIDER", provider, 1);
	int control[2];
	char name[128], byte;
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, control));
	pid_t peer = fork();
	hints->caps = FI_MSG | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	open_domain(FI_EP_RDM, FI_MSG | FI_DIRECTED_RECV);
	open_end(&a, info);
	int mine = control[!peer];
	close(control[!!peer]);
	OK(fi_getname(&a.ep->fid, name, &(size_t){sizeof name}));
	IS(write(mine, name, sizeof name), sizeof name);
	IS(recv(mine, name, sizeof name, MSG_WAITALL), sizeof name);
	fi_addr_t other;
	IS(fi_av_insert(av, name, 1, &other, 0, NULL), 1);
	OK(fi_recv(a.ep, NULL, 0, NULL, other, CONTEXT(1)) | fi_inject(a.ep, NULL, 0, other));
	DONE(a, 1);
	if (!peer) {
		while (recv(mine, &byte, 1, MSG_DONTWAIT) != 1)
			fi_cq_read(a.cq, NULL, 0);
		if (fork() == 0) {
			int sockets = 0, type;
			for (int fd = 3; fd < 1024; fd++)
				sockets += !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
			byte = sockets;
			IS(write(mine, &byte, 1), 1);
			_exit(read(mine, &byte, 1)); // when the test ends
		}
		raise(SIGKILL);
	}
	OK(fi_recv(a.ep, NULL, 0, NULL, other, CONTEXT(2)));
	IS(write(mine, "", 1), 1);
	IS(read(mine, &byte, 1), 1);
	IS(byte, 1); // the program's own socket
	struct fi_cq_err_entry room[2] = {0};
	IS(fi_cq_sread(a.cq, &entry, 1, NULL, PATIENCE), -FI_EAVAIL);
	IS(fi_cq_readerr(a.cq, room, 0), 1);
	IS(room->op_context, 2);
	IS(WTERMSIG(status_of(peer)), SIGKILL);
}

static void a_child_holds_no_socket_of_shm(void) { a_death_is_seen_despite_a_child("shm"); }
static void a_child_holds_no_socket_of_tcp(void) { a_death_is_seen_despite_a_child("tcp"); }

static char copy[] = "/tmp/libweft-XXXXXX";

// load_copy loads the plug-in from another file, which may pass for another build.
static void *load_copy(bool another_build)
{
	int from = open(plugin_path(), O_RDONLY), to = mkstemp(copy);
	size_t size = lseek(from, 0, SEEK_END);
	char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, from, 0), *note = memmem(bytes, size, "\3\0\0\0GNU", 8);
	note[8] ^= another_build; // the first byte of the build ID
	IS(write(to, bytes, size), size);
	OK(close(to));
	void *library = dlopen(copy, RTLD_NOW);
	OK(unlink(copy) || !library);
	IS(threads(), 1);
	return library;
}

static bool served_by_copy(void)
{
	Dl_info place;
	return dladdr(a.ep->ops, &place) && !strcmp(place.dli_fname, copy);
}

static void a_second_copy_of_the_library_shares_the_runtime(void)
{
	load_copy(false);
	open_pair(FI_EP_RDM, FI_MSG);
	exchange();
	IS(served_by_copy(), true);
}

static void another_build_runs_beside_it(void)
{
	struct fi_provider *(*describe)(void) = dlsym(load_copy(true), "fi_prov_ini");
	open_pair(FI_EP_RDM, FI_MSG | FI_RMA);
	IS(served_by_copy(), false);
	for (int i = 0; i < 10; i++) {
		struct fi_info *list;
		OK(describe()->getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list));
		fi_freeinfo(list);
		work();
	}

	// The later runtime's handler must pass on a fault of the earlier one's.
	write_to_read_only_memory();
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(a_program_that_does_not_choose_weft_gets_no_runtime), CASE(fi_provider_chooses_weft), CASE(fi_provider_keeps_the_runtime_out),
		CASE(the_provider_is_as_new_as_the_library), CASE(variables_count_whenever_they_are_set), CASE(blocked_signals_wait_for_the_program),
		CASE(a_mask_and_its_pending_signals_outlast_the_first_call), CASE(go_sends_the_program_no_signal), CASE(a_handler_needs_no_alternate_stack),
		CASE(earlier_actions_stay_as_they_were), CASE(the_programs_own_faults_are_its_own), CASE(a_log_that_nobody_reads_ends_nothing),
		CASE(a_child_forked_before_the_first_use_has_its_own_runtime), CASE(a_child_holds_no_socket_of_shm), CASE(a_child_holds_no_socket_of_tcp),
		CASE(a_second_copy_of_the_library_shares_the_runtime), CASE(another_build_runs_beside_it),
		CASE(a_thread_that_blocks_every_signal_survives_a_peers_fault), CASE(an_entry_from_putenv_still_follows_its_buffer),
		CASE(calls_from_a_user_level_thread_do_not_look_up_the_stack), CASE(an_entry_with_no_value_is_left_alone),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
