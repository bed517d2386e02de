"""Where compiled code and its caller put things. Artifacts depend on every number here.

A call is described by a context of 64-bit words: the header below, then the values of the
function's symbolic sizes. `ARRAYS` is the address of one word for each input and each output. Such
a word plus `INDIRECTION` is the address where the array's data pointer is kept.
"""

# Rises when the meaning of anything here, or of an `Entry`, changes.
VERSION = 1

FUNCTION, TEAM, WORKERS, ARENA, INDIRECTION, ARRAYS, HEADER = range(7)
# As `FUNCTION`, asks for the address of the helper threads' loop, which comes back in `ARENA`.
FIND_HELPER = -1
# How the size of the arena refers to the number of workers. No user's size can have this name.
WORKERS_SYMBOL = "\0workers"

# The monitor is the words just before the context. Code that finds them all 0 runs unwatched.
MONITOR = 8
# Not 0 once the call has been stopped. The code then returns as soon as it can.
STOPPED = -1
# Two C functions that take the address of a request: for a check, a print or a callback, and for
# handling signals. Each sets the request's first word to `GRANTED` if the call may go on.
ON_EFFECT, ON_POLL = -2, -3
GRANTED = -1
# The C function that identifies the running thread, the only thread that polls, and the reading
# of the CPU's clock at which it last did.
THREAD_ID, POLLING_THREAD, LAST_POLL = -4, -5, -6

# A team is an array of words, in cache lines of its own. It starts with the C functions that wait
# for a lock, release one, and give up the CPU, and with the flag that ends the helpers.
LINE = 16
WAIT, RELEASE, YIELD, STOP = range(4)
OWNER, SLEEPERS, STATE = LINE, LINE + 1, 2 * LINE
JOB = STATE + 1
# Then each worker has a line: its next task, whether it sleeps, its lock, its team and its number.
MEMBERS = 3 * LINE
NEXT, ASLEEP, LOCK, HOME, NUMBER = range(5)

# The function of the module that takes the address of a context.
PRIVATE_ENTRY = "__tensmith_call"
