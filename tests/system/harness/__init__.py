"""Runs real processes for the system tests. docs/dev/testing.md shows how to use it."""
from .build import BUILD, LONG, SANITIZED, SOURCE, WIREUP, example, preloading, program
from .cluster import PEERS, Cluster, installed
from .lab import Lab, Machines, ordinary_user
from .network import Host, Network, namespaces_refused, start_across
from .process import (Place, Process, Processes, finish_all, free_port, is_asleep, is_running,
                      is_stopped, wait_until)
from .ranks import (copy_with_libraries, joined, places, refusal, routes, scenario, unprivileged,
                    with_descriptors)
