/* Rank 0's side of a join, when it keeps the desk itself. */
#ifndef WIREUP_BOOTSTRAP_KEEPER_H
#define WIREUP_BOOTSTRAP_KEEPER_H

#include "bootstrap/boot.h"
#include "bootstrap/desk.h"

/* Its key is boot->secret. Add sockets to its listener, serve, and then close it. */
int keeper_open(struct desk *desk, struct boot *boot, enum reach reach);
void keeper_close(struct desk *desk);

/* Returns when every rank has the outcome. */
int keeper_serve(struct desk *desk, struct boot *boot);

#endif
