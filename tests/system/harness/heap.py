"""The environment for ranks that measure their heap: glibc counts its cache as memory in use."""
EXACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
