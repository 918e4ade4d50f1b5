"""The decoder's Ray Serve application."""

from ray import serve
from ray.util import get_node_ip_address

from latentcast.services.replica import Replica, Settings


def build(settings: Settings) -> serve.Application:
    return serve.deployment(Decoder, name="decoder").bind(settings)


class Decoder(Replica):
    def __init__(self, settings: Settings) -> None:
        super().__init__(["decoder"], settings, get_node_ip_address(), serve.get_app_handle)
