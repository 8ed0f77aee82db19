"""The torch.distributed backend "wireup", which torch finds by an entry point: docs/pytorch.md."""
import torch
import torch.distributed as dist

__all__ = ["register", "replace_gloo"]

OLDEST_TORCH = (2, 14)  # the first whose backends can be written in Python


def register(name: str = "wireup") -> None:
    """Makes the backend known to torch. init_process_group("wireup") does that by itself."""
    if torch.__version__ < OLDEST_TORCH:
        raise RuntimeError(f"wireup needs torch {'.'.join(map(str, OLDEST_TORCH))} or later, but "
                           f"this is {torch.__version__}")
    from ._groups import DEVICES, create
    from ._work import complete_torch_wrapper

    complete_torch_wrapper()
    dist.Backend.register_backend(name, create, extended_api=True, devices=DEVICES)


def replace_gloo() -> None:
    """Makes the groups that ask for "gloo" from now on use wireup. Every rank must call it."""
    register("gloo")
