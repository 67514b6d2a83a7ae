import base64
import json
import random
import string
import sys

import pytest

from acctsched.core.secrets import describe_error, mask_secrets, safe_text, safe_traceback
from acctsched.fleets.causes import cause_of

# Only a name can give the first away. The second looks like a key, and is none.
SHORT = "fake42fake"
LONG = "FAKE0x9Qz7Lk2Vb8Nw4Rt6Yp1Hd3Mc5J"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:hunter2@db:6379/0", "redis://:***@db:6379/0"),
        ("https://ann:p@ss/w@example.com/x", "https://ann:***@example.com/x"),
        ("Authorization: Bearer eyJhbGci.x-y_z", "Authorization: Bearer ***"),
        ("Authorization: Token 9944b0919c", "Authorization: Token ***"),
        ("https://ghp_0123456789abcdef@example.com", "https://***@example.com"),
        ("/maps?key=AIza1 secret_key=a Pwd=b;", "/maps?key=*** secret_key=*** Pwd=***;"),
        ("GET /v1?access_token=abc123&page=2", "GET /v1?access_token=***&page=2"),
        ("{'api_key': 'abc123', 'n': 1}", "{'api_key': '***', 'n': 1}"),
    ],
)
def test_credentials_are_masked(text, masked):
    assert mask_secrets(text) == masked


@pytest.mark.parametrize("text", ["basic validation failed", "the token expired.", "http://a:80/b"])
def test_plain_text_is_left_alone(text):
    assert mask_secrets(text) == text


def test_a_class_that_was_made_without_a_module_can_be_copied():
    scope = {}
    exec("class Odd(Exception):\n def __new__(cls, a, b): return super().__new__(cls)", scope)
    assert "Odd: (1, 2)" in safe_traceback(scope["Odd"](1, 2))


def test_any_exception_becomes_one_bounded_text():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe_error(Unprintable()).startswith("Unprintable: ")
    assert len(describe_error(ValueError("x" * 10**6))) == 500
    assert describe_error(ValueError("\ud800")) == "ValueError: ?"


@pytest.mark.parametrize(
    "text",
    [
        "Invalid API Key provided: @@",
        "Invalid token '@@'",
        "the password is @@",
        "InvalidToken: @@",
        "{'Cookie': 'theme=dark; id=@@'}",
        "Cookie: theme=dark; id=@@; lang=en",
        "{'Authorization': '@@'}",
        "Authorization: Partner @@ was refused",
        "[(b'x-api-key', b'@@'), (b'accept', b'*/*')]",
        "['mysqldump', '--password', '@@']",
        "mysqldump --password @@ shop",
        "GET /blob?sv=2&sig=@@&page=2",
        "GET /blob?auth=@@",
        "GET /blob?anything=@@",
        "next=%2Fa%3Faccess_token%3D@@%26page%3D2",
        "%7B%22password%22%3A%22@@%22%7D",
        '{\\"access_token\\":\\"@@\\"}',
        "password='two @@' user=ann",
        'password="a \\" and @@"',
        "password=a;b,c)@@",
        "password=Afake port=5432",
        "password=[x]@@",
        "DETAIL: Key (api_key)=(@@) already exists.",
        "http://@@-0123456789:x@example.com/",
        "refused access-production-@@",
        "refused pat-na1-@@",
        "[parameters: ('@@', 7)]",
        "password=fake(x)@@",
        "password=fake(x) refused",
        "token: $2a$10$@@",
        "apikey: Afake",
        "password: invalid_fake",
        'redis://:p"@@@db:6379',
        "clientSecret => @@",
        "stripe_key=@@",
        "<password>@@</password>",
        "auth=('ann', '@@')",
        "{'credentials': {'a': {'b': '}'}, 'c': '@@'}, 'n': 1}",
        "İİİ token=@@",
        "https://hooks.example.com/services/T01/B02/@@",
        "https://chat.example.com/api/webhooks/123/@@",
        "https://erp.example.com/WEBHOOK/@@",
        "Max retries exceeded with url: /hooks/catch/123/@@/",
        "redis://:12/@@@db",
        "redis://:a@h1;redis://:@@@h2",
        "-----BEGIN RSA PRIVATE KEY-----\nab\n@@\n-----END RSA PRIVATE KEY-----",
        "refused sk_live_@@",
        "Bad credentials ghp_@@",
        "eyJmYWtl.@@.@@ has expired",
    ],
)
def test_a_short_secret_is_known_by_what_surrounds_it(text):
    masked = mask_secrets(text.replace("@@", SHORT))
    assert "fake" not in masked
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "text", ["refused @@.", "{'x': '@@'}", "https://a.example/v1/@@/rows", "url: /bot12:@@/send"]
)
def test_a_long_random_run_is_masked_wherever_it_stands(text):
    assert mask_secrets(text.replace("@@", LONG)) == text.replace("@@", "***")


@pytest.mark.parametrize(
    "spell",
    [
        lambda raw: raw.hex(),
        lambda raw: base64.b64encode(raw).decode(),
        lambda raw: base64.urlsafe_b64encode(raw).decode(),
        lambda raw: base64.b32encode(raw).decode(),
        lambda raw: "".join((string.ascii_lowercase + string.digits)[n % 36] for n in raw),
        lambda raw: "".join(string.ascii_letters[n % 52] for n in raw),
    ],
)
def test_nearly_every_random_key_is_masked_whatever_its_alphabet(spell):
    keys = [spell(random.Random(seed).randbytes(32)) for seed in range(500)]
    assert sum(mask_secrets(f"refused {key}") != "refused ***" for key in keys) <= 5


@pytest.mark.parametrize(
    "text",
    [
        "Invalid token: expired",
        "Invalid token: token_revoked",
        "Invalid token: 'expired'",
        "InvalidSignatureError: Signature verification failed",
        "Invalid password: too short",
        'password authentication failed for user "ann"',
        "Could not refresh token: 401 Unauthorized",
        "Could not refresh token: ConnectionError: [Errno 111] Connection refused",
        'Could not refresh token: {"error": "invalid_grant"}',
        "Unexpected token '<' at position 0",
        "KeyError: 'price'",
        'Post "https://a.example/oauth/token": 503 Service Unavailable',
        "Failed to get token: ConnectTimeout",
        "https://a.example/orders?shop=acme-store.myshopify.com",
        "Key (id)=(7) exists; primary_key=7 max_tokens=100 token=None bypass=on",
        "account 123456789012345678901234567890 is gone",
        "shop_3f2b8c1e-9a4d-4e7b-b1c6-5d8e2f7a9c03 or 507f1f77bcf86cd799439011",
        "cus_Fake9Xk2Lq7Zt1 has no pi_3FakeBwLkdIwHu7ix28a3tqP",
        "503 for https://api.example.com:8443/v1/customers/cus_Fake9Xk2Lq7Zt1/orders?page=2&by=id",
        "https://example.com:8443/users/ann@example.com",
        "HTTPSConnectionPool(host='a1b2c3d4e5f6a7b8c9d0e1f2.r2.example.com', port=443)",
        "No such file: '/var/cache/x9Qz7Lk2Vb8Nw4Rt6Yp1Hd3M/report_2027-01-02_v2.csv'",
        "OAuth2AuthorizationCodeBearer has no attribute fetch_all_s3_objects_of_an_org",
        "<shop.Client object at 0x7f3a2b1c4d90>",
    ],
)
def test_ids_hosts_statuses_paths_and_words_stay_readable(text):
    assert mask_secrets(text) == text


def test_a_traceback_keeps_its_identifiers_and_loses_its_literals():
    def call(**_):
        raise ValueError(f"password={SHORT}")

    token = None
    with pytest.raises(ValueError, match="password") as raised:
        call(token=token, password=str.lower, secret="letmein", url=f"pwd=abc token={token}")
    text = safe_traceback(raised.value)
    assert 'call(token=token, password=str.lower, secret="***",' in text
    assert 'url=f"pwd=*** token={token}"' in text
    assert f'File "{__file__}"' in text
    assert text.endswith("ValueError: password=***")
    assert mask_secrets(text) == text


def test_a_traceback_is_masked_in_its_causes_notes_and_groups():
    inner = KeyError(LONG)
    inner.add_note(f"sent\n{LONG}")
    inner.__context__ = SyntaxError("bad", ("settings.py", 1, 1, LONG))
    group = ExceptionGroup(f"with {LONG}", [inner, OSError(2, "gone", f"?k={SHORT}")])
    outer = RuntimeError("outer")
    outer.__cause__, group.__context__ = group, outer
    text = safe_traceback(outer)
    assert "fake" not in text.lower()
    for kept in ("KeyError: '***'", "sent", "SyntaxError", "[Errno 2] gone", "RuntimeError: outer"):
        assert kept in text


@pytest.mark.parametrize("secret", [LONG, f"https://ann:{SHORT}@db", f"password='a {SHORT}'"])
def test_no_cut_exposes_the_start_of_a_secret(secret):
    # A value that is masked brings what follows it before the final cut.
    shrinking = [f"token={'a' * size} {secret} " + "z" * 5000 for size in range(2000, 4100, 3)]
    plain = ["z" * size + f" {secret}" for size in range(450, 500)]
    assert [text for text in shrinking + plain if "fak" in safe_text(text).lower()] == []


@pytest.mark.parametrize("unit", ["\n", "a://b:", "token='", "token:{", "?a=", "Ab1", "\\"])
def test_the_work_on_an_error_does_not_grow_with_its_text(unit):
    def calls_for(size):
        error = ValueError(unit * size)
        error.add_note(unit * size)
        calls = []
        sys.setprofile(lambda *_: calls.append(1))
        try:
            lengths = len(describe_error(error)), len(safe_traceback(ExceptionGroup("a", [error])))
        finally:
            sys.setprofile(None)
        assert max(lengths) < 30_000
        return len(calls)

    assert calls_for(10_000) * 2 > calls_for(200_000)


def test_a_huge_argument_is_described_as_python_would_begin():
    for error in (KeyError("x" * 50_000), ValueError("bad reply", b"x" * 50_000)):
        assert describe_error(error) == f"{type(error).__name__}: {error}"[:500]


def test_errors_that_differ_only_in_a_secret_share_a_cause():
    values = [LONG, LONG[::-1], SHORT, json.dumps(SHORT), "a1"]
    assert len({cause_of(describe_error(ValueError(f"bad key {each}"))) for each in values}) == 1
