#!/bin/sh
# Runs rank N on CPU N. Test hosts share their CPUs, so each launcher's binding would choose CPU 0.
exec taskset -c "${OMPI_COMM_WORLD_RANK:-$WIREUP_RANK}" "$@"
