"""Operations on boxes. On the CPU none of them imports torch."""

from detcli.ops.suppress import nms, soft_nms

__all__ = ["nms", "soft_nms"]
