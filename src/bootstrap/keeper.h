/* Rank 0's side of a join, when it keeps the desk itself. */
#ifndef WIREUP_BOOTSTRAP_KEEPER_H
#define WIREUP_BOOTSTRAP_KEEPER_H

#include "bootstrap/boot.h"
#include "bootstrap/server.h"

/* Its key is boot->secret. Add sockets to its listener, serve, and then close it. */
int rank0_server_open(struct boot_server *server, struct boot *boot, enum reach reach);
void rank0_server_close(struct boot_server *server);

/* Returns when every rank has the outcome. */
int rank0_server_run(struct boot_server *server, struct boot *boot);

#endif
