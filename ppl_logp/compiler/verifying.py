"""The switch for every stage's verifier."""

import os


def is_verifying() -> bool:
    return os.environ.get("PPL_LOGP_VERIFY", "0") not in ("", "0")
