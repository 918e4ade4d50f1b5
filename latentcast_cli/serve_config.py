"""The Ray Serve configuration, as data in the form of a RayService's `serveConfigV2`."""

from typing import Any

MAX_ONGOING = 16
"""Calls that one replica takes at once. They share its compute a step at a time."""


def serve_config(fused: bool, threads: int, gpus: int) -> dict[str, Any]:
    """One replica of each role, with `threads` torch threads each, sharing `gpus` GPUs.

    It names no pipeline and no path: calls carry their parts, and the store is `LATENTCAST_HOME`.
    """
    roles = ["encoder", "processor"] if fused else ["encoder", "processor", "decoder"]
    # Ray takes whole GPUs or a part of one, and never splits a part over two.
    share = 100 // -(-len(roles) // gpus) / 100 if gpus else 0
    environment = {
        # Ray would set this from `num_cpus`, and results depend on it in their last bits.
        "OMP_NUM_THREADS": str(threads),
        # Roles share cores, so a thread that has no work must soon sleep and not spin.
        "GOMP_SPINCOUNT": "1000",
        "KMP_BLOCKTIME": "0",
    }
    applications = [
        {
            "name": role,
            "import_path": f"latentcast_{role}.app:build",
            "route_prefix": None,
            "args": {"fused": fused} if role == "processor" else {},
            "runtime_env": {"env_vars": dict(environment)},
            "deployments": [
                {
                    "name": role,
                    "num_replicas": 1,
                    "max_ongoing_requests": MAX_ONGOING,
                    "graceful_shutdown_timeout_s": 600,
                    "ray_actor_options": {"num_cpus": 0, "num_gpus": share},
                }
            ],
        }
        for role in roles
    ]
    return {
        "proxy_location": "Disabled",
        "logging_config": {"log_level": "WARNING", "enable_access_log": False},
        "applications": applications,
    }
