from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from planner_core import Agent
from planner_core.storage import EncryptedStore
from planner_core.testing import ScriptedModel
from tests.cli.test_threads import SHOP, STORE, offered
from tests.helpers import call, plan

KEY, KEYS = "ab" * 32, ("--key-store", "sqlite:///keys.db")


def test_an_encrypted_thread_on_postgres_is_paused_listed_approved_and_verified(planner, postgres_url):
    planner.env["PLANNER_ENCRYPTION_KEY"] = KEY
    planner.serve([plan(call("s1", "refund", amount=500)), "Refunded."])
    store = ("--store", postgres_url, *KEYS)
    command, choice = offered(planner("ask", "Refund me", "--tools", "shop:tools", *store, "--thread", "t1", status=3))
    assert planner("threads", *store, "--user", "operator").stdout.splitlines()[1].split()[:2] == ["t1", "operator"]
    assert (planner(*command, *choice).stdout, planner.refunds()) == ("Refunded.\n", [500])
    assert "Refund me" in planner("show", "t1", *store).stdout
    assert "The store is encrypted" in planner.without("PLANNER_ENCRYPTION_KEY")("threads", *store[:2], status=1).stderr


@pytest.mark.parametrize("command", [["threads"], ["show", "t1"], ["resume", "t1"], ["ask", "Hi"]])
@pytest.mark.parametrize(
    ("key", "keys", "cause"),
    [
        (None, (), "The store is encrypted"),
        (None, KEYS, "Set PLANNER_ENCRYPTION_KEY"),
        (KEY, (), "needs its key store"),
        ("", KEYS, "64 hexadecimal digits"),
        ("cd" * 32, KEYS, "not the key that the store was encrypted with. Check PLANNER_ENCRYPTION_KEY"),
        (KEY, ("--key-store", "memory"), "--key-store is empty"),
    ],
)
def test_a_wrong_or_missing_key_is_named(planner, command, key, keys, cause):
    store = EncryptedStore(STORE[1], bytes.fromhex(KEY), keys=KEYS[1])
    Agent(model=ScriptedModel(["Hello."]), store=store).run_sync("Hi", "u1", thread_id="t1")
    server = planner.serve(["Never asked."])
    if key is not None:
        planner.env["PLANNER_ENCRYPTION_KEY"] = key
    assert cause in planner(*command, *STORE, *keys, status=1).stderr and server.requests == []


def test_an_ed25519_key_signs_and_its_public_half_only_verifies(planner):
    key = Ed25519PrivateKey.generate()
    Path("private.pem").write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    for name, pair in {"public.pem": key, "other.pem": Ed25519PrivateKey.generate()}.items():
        text = pair.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        Path(name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    planner.serve([plan(call("s1", "refund", amount=500))])
    planner.env["PLANNER_AUDIT_KEY_FILE"] = "private.pem"
    command, choice = offered(planner("ask", "Refund me", *SHOP, "--thread", "t1", status=3))
    planner.env["PLANNER_AUDIT_KEY_FILE"] = "public.pem"
    planner("verify", "t1", *STORE)
    assert "can only verify" in planner(*command, *choice, status=1).stderr and planner.refunds() == []
    planner.env["PLANNER_AUDIT_KEY_FILE"] = "other.pem"
    planner("verify", "t1", *STORE, status=1)
