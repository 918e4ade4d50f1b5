"""TLS, clients' certificates, tokens, and what may listen where."""

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from latentcast import Client
from latentcast.errors import InputError, UnavailableError
from latentcast.wire import transport
from latentcast.wire.status import ForbiddenError, UnauthenticatedError
from latentcast_gateway.access import Access
from latentcast_gateway.settings import Settings
from tests.serving import calls, stacks
from tests.support import tiny


def gateway(split, **settings):
    return stacks.gateway(split, split.store.named("tiny"), **settings)


def leads(address, **credentials):
    with Client(address, **credentials) as client:
        return client.forecast(tiny.analysis(), "6h").sizes["lead_time"]


def issue(folder, name, authority):
    pair = authority.issue_cert("127.0.0.1")
    files = {"certificate": folder / f"{name}.pem", "key": folder / f"{name}.key"}
    pair.cert_chain_pems[0].write_to_path(files["certificate"])
    pair.private_key_pem.write_to_path(files["key"])
    return files


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(split, tmp_path, mutual):
    ours, other, ca = trustme.CA(), trustme.CA(), tmp_path / "ca.pem"
    ours.cert_pem.write_to_path(ca)
    other.cert_pem.write_to_path(tmp_path / "other.pem")
    tls = issue(tmp_path, "server", ours) | ({"client_ca": ca} if mutual else {})
    own = issue(tmp_path, "client", ours) if mutual else {}
    refused = [{}, {"ca": tmp_path / "other.pem", **own}]
    if mutual:
        refused += [{"ca": ca}, {"ca": ca, **issue(tmp_path, "stranger", other)}]
    with gateway(split, tls=tls) as stack:
        assert leads(stack.address, ca=ca, **own) == 1
        for credentials in refused:
            with pytest.raises(UnavailableError, match="Cannot reach"):
                leads(stack.address, **credentials)
    with pytest.raises(InputError, match="key that fits the certificate"):
        Access(Settings(tls=tls | {"key": issue(tmp_path, "wrong", ours)["key"]}))


def test_every_call_needs_a_token_and_tokens_rotate(split, tmp_path, monkeypatch):
    tokens = tmp_path / "tokens"
    tokens.write_bytes(b"\xef\xbb\xbffirst\r\n\r\n# the schedule\r\n second \r\n")
    deploying = stacks.deploy_token_file(tmp_path)
    with gateway(split, token_file=tokens, deploy_token_file=deploying) as stack:
        public = [
            x for x in vars(transport).values() if str(x).startswith("/latentcast.v1.Gateway/")
        ]
        v2 = ("ModelInfer", "ModelStreamInfer", "RepositoryIndex", "ModelMetadata", "ModelConfig")
        for path in *public, *(f"/inference.GRPCInferenceService/{name}" for name in v2):
            assert calls.refusal(stack.address, path, [b""])[0] == "UNAUTHENTICATED"
        with grpc.insecure_channel(stack.address, transport.CHANNEL_OPTIONS) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.SERVING
        monkeypatch.setenv("LATENTCAST_TOKEN", "first\n")
        assert leads(stack.address) == leads(stack.address, token="second") == 1
        with pytest.raises(ForbiddenError, match="not for forecasting"):
            leads(stack.address, token=stacks.DEPLOY_TOKEN)
        tokens.write_text("third")
        assert leads(stack.address, token="third") == 1
        for token in "first", "thir", "#":
            with pytest.raises(UnauthenticatedError, match="LATENTCAST_TOKEN"):
                leads(stack.address, token=token)


def test_deploying_needs_its_own_token(split, tmp_path, cli):
    (tokens := tmp_path / "tokens").write_text("forecaster")
    deploying = stacks.deploy_token_file(tmp_path)

    def errors(stack, *words):
        return cli("deploy", "twin", "--dry-run", "--server", stack.address, *words)[2]

    assert "Nobody may deploy" in errors(split, "--token-file", deploying)
    with gateway(split, token_file=tokens, deploy_token_file=deploying) as stack:
        assert "LATENTCAST_DEPLOY_TOKEN" in errors(stack)
        assert "not for deploying" in errors(stack, "--token-file", tokens)
        assert "latentcast: " not in errors(stack, "--token-file", deploying)
    with pytest.raises(InputError, match="in both token files"):
        Access(Settings(token_file=tokens, deploy_token_file=tokens))
    tokens.write_text("\n")
    with pytest.raises(InputError, match="holds no token"):
        Access(Settings(token_file=tokens))


TLS = {"certificate": "a.pem", "key": "a.key"}


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({}, "Anyone who can reach"),
        ({"tls": TLS}, "Anyone who can reach"),
        ({"deploy_token_file": "t", "tls": TLS}, "Anyone who can reach"),
        ({"token_file": "t"}, "unencrypted"),
        ({"deploy_token_file": "t", "allow_unauthenticated": True}, "unencrypted"),
        ({"token_file": "t", "tls": TLS}, None),
        ({"token_file": "t", "allow_plaintext": True}, None),
        ({"tls": TLS | {"client_ca": "ca.pem"}}, None),
        ({"allow_unauthenticated": True}, None),
    ],
)
def test_settings_beyond_loopback_need_authentication_or_a_named_choice(settings, fault):
    assert Settings.load(host="::1", **settings).host == "::1"
    if fault:
        with pytest.raises(InputError, match=fault):
            Settings.load(host="0.0.0.0", **settings)
    else:
        assert Settings.load(host="0.0.0.0", **settings).host == "0.0.0.0"


def test_a_settings_file_is_checked(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("port: 1\nlimits: {memory: 2GiB, lead: 10d}\n", "utf-8-sig")
    settings = Settings.load(path, port=2, host=None)
    assert (settings.port, settings.limits.memory, settings.limits.lead.days) == (2, 2 << 30, 10)
    for text, fault in (
        ("token: secret", "token: Extra inputs"),
        ("a: [", "not YAML"),
        ("-", "keys"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=fault):
            Settings.load(path)


def test_a_client_does_not_send_a_token_in_the_clear(monkeypatch):
    monkeypatch.setattr(grpc, "insecure_channel", None)
    with pytest.raises(InputError, match="Write grpcs://"):
        Client("gateway.invalid:8650", token="secret")
