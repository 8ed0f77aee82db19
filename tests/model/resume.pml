/* The two ends of src/transport/stream.h, under every order of resets, silences and dials.
 *
 * A byte is its position. Every byte must be consumed once and in order, no count may be impossible,
 * and the system may only stop with all of them acknowledged. Each rule below has a switch in the
 * environment, and without any one of them spin must find an error. */

#define BYTES 2  /* that each end sends */
#define FAULTS 2 /* resets, silences, and dials that nothing forced */
#define CONNECTIONS 7

c_decl {
\#include <stdlib.h>
}

bool prefers_higher;     /* an end adopts only a number above that of its connection */
bool awaits_count;       /* nothing is sent on a new connection before the other's count */
bool resends_from_count; /* and not from the last acknowledgement */

#define COUNT 8 /* added to a count, to tell it from a byte */
#define NONE 255

chan to[2 * CONNECTIONS] = [2] of { byte };
byte number[CONNECTIONS];
bool pending[2 * CONNECTIONS]; /* that end has yet to finish its handshake */
bool reset[CONNECTIONS], silent[CONNECTIONS];
byte made = 1, faults;

byte current[2], own_number[2], acknowledged[2], position[2], written[2], received[2], reported[2];
bool flowing[2] = true, must_report[2];

#define mine current[self]
#define input to[2 * mine + self]
#define output to[2 * mine + 1 - self]
#define is_up (mine != NONE)

/* What the end has not read is lost. */
inline leave_connection()
{
    if
    :: is_up ->
        reset[mine] = true;
        do
        :: nempty(input) -> input ? _
        :: empty(input) -> break
        od
    :: else
    fi;
    mine = NONE;
    flowing[self] = false
}

inline adopt(connection)
{
    leave_connection();
    mine = connection;
    own_number[self] = number[connection];
    must_report[self] = true;
    position[self] = acknowledged[self];
    flowing[self] = !awaits_count
}

inline dial()
{
    number[made] = (own_number[self] | 1) + 1 + (self == 0);
    pending[2 * made + 1 - self] = true;
    adopt(made);
    made++
}

inline finish_handshake(connection)
{
    pending[2 * connection + self] = false;
    if
    :: number[connection] > own_number[self] || !prefers_higher -> adopt(connection)
    :: else -> reset[connection] = true
    fi
}

inline take(item)
{
    if
    :: item >= COUNT ->
        item = item - COUNT;
        assert(item >= acknowledged[self] && item <= (flowing[self] -> position[self] : written[self]));
        if
        :: !flowing[self] -> position[self] = (resends_from_count -> item : acknowledged[self])
        :: else
        fi;
        acknowledged[self] = item;
        flowing[self] = true
    :: else ->
        assert(item == received[self]);
        received[self]++
    fi;
    item = 0
}

#define ARRIVES(n) (pending[2 * n + self] && !silent[n]) -> finish_handshake(n)
#define WORKS (is_up && !silent[mine])
#define NEEDS_DIAL (!is_up || silent[mine])
#define FAULT (faults < FAULTS)

/* Whether the other end's dial has got so far that this one waits for it. */
#define GREETED (pending[2 * (made - 1) + self] && !silent[made - 1])

proctype rank(byte self)
{
    byte item;

end:
    do
    :: d_step { WORKS && len(output) < 2 && (must_report[self] || reported[self] < received[self]) ->
        output ! COUNT + received[self];
        reported[self] = received[self];
        must_report[self] = false }
    :: d_step { WORKS && len(output) < 2 && flowing[self] && !must_report[self] &&
                position[self] < BYTES ->
        output ! position[self];
        position[self]++;
        written[self] = (position[self] > written[self] -> position[self] : written[self]) }
    :: d_step { WORKS && len(input) > 0 -> input ? item; take(item) }
    :: d_step { WORKS && reset[mine] -> leave_connection() }
    :: d_step { NEEDS_DIAL && !GREETED -> assert(made < CONNECTIONS); dial() }
    :: d_step { FAULT && made < CONNECTIONS - 2 -> faults++; dial() }
    :: d_step { FAULT && WORKS -> faults++; reset[mine] = true }
    :: d_step { FAULT && WORKS -> faults++; silent[mine] = true }
    :: d_step { ARRIVES(1) }
    :: d_step { ARRIVES(2) }
    :: d_step { ARRIVES(3) }
    :: d_step { ARRIVES(4) }
    :: d_step { ARRIVES(5) }
    :: d_step { ARRIVES(6) }
    od
}

init
{
    atomic {
        c_code {
            now.prefers_higher = getenv("prefers_higher") != NULL;
            now.awaits_count = getenv("awaits_count") != NULL;
            now.resends_from_count = getenv("resends_from_count") != NULL;
        };
        run rank(0);
        run rank(1)
    }
    timeout;
    assert(acknowledged[0] == BYTES && acknowledged[1] == BYTES && current[0] == current[1])
}
