import pytest

from acctsched.rules.secrets import describe_error, mask_secrets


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


def test_any_exception_becomes_one_bounded_text():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe_error(Unprintable()).startswith("Unprintable: ")
    assert len(describe_error(ValueError("x" * 10**6))) == 500
    assert describe_error(ValueError("\ud800")) == "ValueError: ?"
