/* The formats of a host list. Each *_read appends the hosts of the lines that are left. It returns
 * 0, or a negative errno with a text that gives the cause; lines->number is then the place. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_FORMATS_H
#define WIREUP_CLI_LAUNCH_HOSTS_FORMATS_H

#include "launch/hosts/lines.h"
#include "launch/hosts/list.h"

/* An Ansible inventory. */
bool inventory_detect(struct lines lines);
int inventory_read(struct host_list *list, struct lines *lines);

/* Rows below a header, from a spreadsheet or sinfo. */
bool table_detect(struct lines lines);
int table_read(struct host_list *list, struct lines *lines);

/* An address and its names on each line. */
bool etc_hosts_detect(struct lines lines);
int etc_hosts_read(struct host_list *list, struct lines *lines);

/* Any other file: hosts and their attributes, as for Open MPI, Hydra and the schedulers. */
int hostfile_read(struct host_list *list, struct lines *lines);

/* The same as the value of --hosts, where every name is meant as a host. */
int hostfile_read_option(struct host_list *list, struct lines *lines);

#endif
