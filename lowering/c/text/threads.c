/* The helper threads of one library. This is an object of its own, so a program that never asks
 * for threads does not link it. The helpers run a loop from the kernels, and share the team's
 * words with them (see runtime/abi.py). */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

enum { MOST_THREADS = 256 };

static int64_t team[MEMBERS + MOST_THREADS * LINE] __attribute__((aligned(8 * LINE)));
static pthread_t helpers[MOST_THREADS];
static sem_t alarms[MOST_THREADS];
/* The members so far. Member 0 is whichever thread calls. */
static int members = 1;
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

static void sleep_until_woken(sem_t *alarm) {
  while (sem_wait(alarm) && errno == EINTR) continue;
}

/* Threads do not survive a fork, so the child works alone until it asks for its own. */
static void after_fork(void) {
  const pthread_mutex_t unlocked = PTHREAD_MUTEX_INITIALIZER;
  changing = unlocked;
  members = 1;
  LIBRARY(workers) = 1;
  memset(team, 0, sizeof team);
}

static void watch_forks(void) { pthread_atfork(0, 0, after_fork); }

static bool start_helper(void *(*loop)(void *), int number) {
  int64_t *member = team + MEMBERS + number * LINE;
  sigset_t every, usual;
  if (sem_init(&alarms[number], 0, 0)) return false;
  member[LOCK] = (int64_t)(intptr_t)&alarms[number];
  member[HOME] = (int64_t)(intptr_t)team;
  member[NUMBER] = number;
  /* Signals are for the program's own threads. */
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &usual);
  const bool started = !pthread_create(&helpers[number], 0, loop, member);
  pthread_sigmask(SIG_SETMASK, &usual, 0);
  return started;
}

int SET_THREADS(int count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (count < 1) return BAD_SIZES;
  if (count > MOST_THREADS) count = MOST_THREADS;
  void *(*loop)(void *) = (void *(*)(void *))(intptr_t)LIBRARY(helper_loop)();
  /* Code that has no parallel part has no such loop either. */
  if (!loop) return OK;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&changing);
  if (members == 1) {
    team[WAIT] = (int64_t)(intptr_t)sleep_until_woken;
    team[RELEASE] = (int64_t)(intptr_t)sem_post;
    team[YIELD] = (int64_t)(intptr_t)sched_yield;
    __atomic_store_n(&LIBRARY(team), (int64_t)(intptr_t)team, __ATOMIC_RELAXED);
  }
  while (members < count && start_helper(loop, members)) members++;
  const int granted = members < count ? members : count;
  __atomic_store_n(&LIBRARY(workers), granted, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&changing);
  return granted < count ? NO_MEMORY : OK;
}

/* The helpers must end before their code is unloaded. */
__attribute__((destructor)) static void stop_helpers(void) {
  pthread_mutex_lock(&changing);
  __atomic_store_n(&LIBRARY(workers), 1, __ATOMIC_RELEASE);
  __atomic_store_n(&team[STOP], 1, __ATOMIC_RELEASE);
  for (; members > 1; members--) {
    sem_post(&alarms[members - 1]);
    pthread_join(helpers[members - 1], 0);
  }
  pthread_mutex_unlock(&changing);
}
