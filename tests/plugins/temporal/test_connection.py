"""The URL, TLS and the API key."""

import asyncio
import ssl
import sys
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trustme

from regnexe_core import RegnexeError
from regnexe_plugins.temporal import run_worker
from regnexe_plugins.temporal.address import Address
from tests.support.temporal import free_ports
from tests.support.temporal_plugin import SECRET
from tests.support.temporal_site import Site

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def nowhere(tmp_path):
    """A site whose server is not running."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    return Site(address, f"temporal://{address}", f"sqlite:///{tmp_path}/sessions.db")


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("temporal://host", ("host:7233", "default", "regnexe", None, None)),
        (" Temporal://[::1]:7/a.b/?task_queue=q&tls=TRUE&max_history=50\n", ("[::1]:7", "a.b", "q", True, 50)),
        ("temporal://host/?task_queue=&tls=0", ("host:7233", "default", "regnexe", False, None)),
    ],
)
def test_a_url_names_server_namespace_and_options(url, address):
    assert Address.parse(url) == address


@pytest.mark.parametrize(
    ("rest", "fault"),
    [
        ("", "does not name a Temporal server"),
        (f"host:{SECRET}", "port"),
        (f"ann:{SECRET}@host", "TEMPORAL_API_KEY"),
        (f"host?api_key={SECRET}", "other than task_queue, tls"),
        ("host?tls=perhaps", "neither true nor false"),
        ("host?max_history=3", "10 or more"),
    ],
)
def test_a_bad_url_is_refused_at_build_without_being_repeated(nowhere, rest, fault):
    nowhere.url = f"temporal://{rest}"
    with pytest.raises(RegnexeError, match=fault) as caught:
        nowhere.client()
    assert SECRET not in str(caught.value)


def test_without_the_extra_the_error_says_how_to_install_it(nowhere, monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(RegnexeError, match=r"pip install 'regnexe\[temporal\]'"):
        nowhere.client()


async def test_an_unreachable_server_is_a_clear_error_without_the_key(nowhere, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", SECRET)
    async with nowhere.client() as agent:
        for attempt in (agent.ainvoke("Hello"), run_worker(agent, nowhere.url)):
            with pytest.raises(RegnexeError, match=f"at {nowhere.address}: Connection refused\\. Check") as caught:
                await attempt
            assert SECRET not in str(caught.value)


async def test_a_missing_certificate_file_is_a_clear_error(nowhere, monkeypatch, tmp_path):
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "missing.pem"))
    async with nowhere.client() as agent:
        with pytest.raises(RegnexeError, match=r"TEMPORAL_TLS_\* variable names: No such file"):
            await agent.ainvoke("Hello")


@pytest.mark.distributed
async def test_an_unknown_namespace_is_a_clear_error(site):
    site.url = site.url.replace("/default", "/elsewhere")
    async with site.client() as agent:
        for attempt in (agent.ainvoke("Hello"), run_worker(agent, site.url)):
            with pytest.raises(RegnexeError, match="Namespace elsewhere is not found"):
                await attempt


@asynccontextmanager
async def tls_front(authority, port):
    """Demands a client certificate, and passes the bytes on to `port`. Yields its own port."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)

    async def copy(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    with closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)) as front:
        yield front.sockets[0].getsockname()[1]


@pytest.mark.distributed
async def test_a_run_goes_over_mutual_tls_with_the_sdks_variables(site, server, monkeypatch, tmp_path):
    authority = trustme.CA()
    client = authority.issue_cert("client.example")
    files = {"SERVER_CA_CERT": authority.cert_pem, "CLIENT_CERT": client.cert_chain_pems[0]}
    async with tls_front(authority, server.port) as port:
        site.url = site.url.replace(site.address, f"127.0.0.1:{port}") + "&tls=true"
        async with site.client() as agent:
            with pytest.raises(RegnexeError, match="Cannot connect to Temporal"):
                await agent.ainvoke("Hello", session_id="tls")
            for name, pem in (files | {"CLIENT_KEY": client.private_key_pem}).items():
                pem.write_to_path(tmp_path / name)
                monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(tmp_path / name))
            monkeypatch.setenv("TEMPORAL_API_KEY", SECRET)
            async with site.worker(["Hello."]):
                assert (await agent.aresume(session_id="tls")).final_text == "Hello."
