import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from truespan.core import settings
from truespan.core.reasons import reason_from
from truespan.core.secrets import masked
from truespan.core.text import redacted

# Each text, with its made-up secret between angle quotes.
WITH_SECRETS = [
    "could not connect to postgresql://app:«s3cr3t»@db:5432/shop",
    "redis://:«p@ss:word»@cache/0 refused the connection",
    "amqp://guest:«a/b#c»@broker timed out",
    "cannot clone https://«0123456789abcdef0123456789»@git.example/repo",
    "403 for url: https://maps.example/geo?q=Oslo&key=«abcdefg»&lang=en",
    "GET /weather?appid=«0a1b2c3d» failed",
    "for url 'https://s.example/?access_token=«abc.def»'",
    "https://b.example/o?X-Amz-Signature=«9f8e7d»&X-Amz-Expires=60",
    "302 to /login?next=%2Fv1%3Fapi_key%3D«a1%2Bb2»%26page%3D2 was not followed",
    "GET /go?to=https%3A%2F%2Fmaps.example%2F%3Fkey%3D«abcdefg»&lang=en",
    "bad option dsn=postgres%3A%2F%2Fapp%3A«s3cr3t»%40db",
    "login user=ann pass=«swordfish» was refused",
    "{'username': 'ann', 'pass': '«swordfish»'}",
    "401 for /login?u=ann&pass=«swordfish»&v=2",
    "404 for /cart;jsessionid=«1A530637289A03B07199A44E8D531427»?x=1",
    "GET /index.php?PHPSESSID=«el4ukv0kqbvoirg7nkp4dncpk3» gave 403",
    "POST https://hooks.slack.com/services/«T000/B000/XXXXXXXXXXXXXXXX» gave 404",
    "https://api.telegram.org/bot12345678:«AAAAAAAAAAAAAAAAAAAAAAAA»",
    "sent Authorization: Bearer «abc123def456» and got 401",
    "Authorization: Basic «dXNlcjpwYXNz»",
    "Authorization: Token «9944b09199c62bcf»",
    "{'Authorization': 'Bearer «plainletters»', 'Accept': '*/*'}",
    "[(b'x-api-key', b'«k3y0123456789»')]",
    "X-Api-Key: «Zx81-qq»",
    "Cookie: «session=abc; theme=dark»",
    "Server=db;Uid=sa;Pwd=«swordfish»;Database=shop",
    "host=db password=«swordfish» dbname=shop",
    "login failed with password: «swordfish»",
    "AccountKey=«bm90IGEga2V5==»;EndpointSuffix=example",
    '{"user": "ann", "password": "«two words»", "tries": 3}',
    "{'client_secret': '«abc»'}",
    "Settings(apiKey='«abc»', retries=2)",
    "STRIPE_KEY=«abcdef» is not valid",
    "Command '['psql', '--password', '«swordfish»']' returned non-zero exit status 1.",
    "Command '['curl', '-s', '-u', 'ann:«swordfish»', 'http://a.example']' returned non-zero exit status 7.",
    "mysqldump -u root -p«swordfish» shop failed",
    "sshpass -p «swordfish» ssh host exited with 5",
    "cannot open app:«sw0rd@fish»@tcp(db:3306)/shop",
    "no driver for jdbc:oracle:thin:scott/«tiger»@db:1521",
    "refused <user>ann</user><wsse:Password>«swordfish»</wsse:Password>",
    "get(url, auth=('ann', '«swordfish»')) gave 401",
    "SignedHeaders=host, Signature=«5d672d79c15b1316» does not match",
    "card «2223003122003222» was declined",
    "deploy --token «abcdef» failed",
    "Incorrect API key provided: «abcd1234efgh». Check it",
    "Invalid API key '«abcd1234efgh5678»'",
    "cannot refresh token /login?token=«abc»",
    "key «sk-proj-Fake0123456789» was refused",
    "«AKIAIOSFODNN7EXAMPLE» may not read the bucket",
    "«ghp_0123456789abcdefFAKE» has expired",
    "cannot verify «eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln»",
    "bad -----BEGIN RSA PRIVATE KEY-----«\nMIIFake\n»-----END RSA PRIVATE KEY----- given",
    "card «4242 4242 4242 4242» was declined",
    "[type=int_parsing, input_value=«'Ann Example'», input_type=str]",
    "no such table\n[SQL: insert]\n[parameters: «('a[1]', 'Ann')»]\n(Background on this error)",
    "Invalid json output: «Ann's plan\nis this»\nFor troubleshooting, visit the docs",
    "DETAIL:  Key (email)=(«ann@example.com») already exists.",
]
ORDINARY = [
    "password authentication failed for user 'app'",
    "Invalid password: must have 8 characters",
    "Invalid token: expired",
    "Unexpected token: '<'",
    "Unexpected token < in JSON at position 0",
    "token limit exceeded: max_tokens=4096, prompt_tokens: 9000",
    "KeyError: 'api_key'",
    "missing fields: ['password', 'email']",
    "The api_key client option must be set by setting the OPENAI_API_KEY environment variable",
    "api_key=None is not allowed",
    "Bearer token is missing",
    "Basic authentication failed",
    "Authorization: required",
    "secret not found in vault",
    '{"user": "ann", "pass": true}',
    "tests: pass=12, fail=1; second pass: slow",
    "no such conversation: session_id=0123456789abcdef0123, sessionId=0123456789abcdef0123",
    "404 for /go?to=https%3A%2F%2Fa.example%3A8080%2F%3Fpage%3D2",
    "mysql -u root -p shop asked for a password; docker run -u 1000:1000 failed",
    "expected <token> or </end>",
    "sort_key=price, key=name, primary_key=id",
    "404 for url: http://localhost:8080/users/@me?page=2&code=NO",
    "ssh://git@git.example:22/team/repo and mail ann@example.com",
    "No module named sk-learn; task-12345678 failed; see hf_hub_download",
    "order 4000123412341235 at 1767225600000000000, p=0.4111111111111111",
    "request 123e4567-e89b-12d3-a456-426614174000 at commit 0b937b1f4c0b937b1f4c0b937b1f4c0b937b1f4c",
    '{"password": {"type": "string"}, "token": null}',
    "could not read credentials /etc/app/credentials2.json",
    "数据库连接失败 503",
]


def split(marked):
    before, _, rest = marked.partition("«")
    secret, _, after = rest.partition("»")
    return before + secret + after, f"{before}***{after}"


@pytest.mark.parametrize("marked", WITH_SECRETS)
def test_the_secret_goes_and_the_sentence_stays(marked):
    text, expected = split(marked)

    assert masked(text) == masked(expected) == expected


@pytest.mark.parametrize("marked", WITH_SECRETS)
def test_json_that_holds_a_secret_is_masked_and_stays_json(marked):
    text, expected = split(marked)

    assert json.loads(masked(json.dumps({"log": f"first\n{text}", "n": 1}))) == {
        "log": f"first\n{expected}",
        "n": 1,
    }


@pytest.mark.parametrize("text", ORDINARY)
def test_an_ordinary_reason_stays_as_it_is(text):
    assert masked(text) == text


def test_a_number_in_json_becomes_a_masked_string():
    assert json.loads(masked('{"password": 123456}')) == {"password": "***"}


def test_the_value_of_a_secret_variable_is_masked_wherever_it_stands(monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "zq81nnv0x")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("VENDOR_REGION", "eu-north-1")

    assert masked("postgres: /v1/zq81nnv0x/eu-north-1") == "postgres: /v1/***/eu-north-1"


@given(st.integers(250, 310))
def test_the_cut_to_length_leaves_no_part_of_a_secret(length):
    assert "ZZ" not in reason_from(f"{'.' * length} postgres://app:ZZZZZZZZZZZZ@db")


def test_capture_keeps_quoted_values_but_no_credentials(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings(capture_content=True))

    assert (
        masked("input_value='Ann', input_type=str token=abc") == "input_value='Ann', input_type=str token=***"
    )


def test_a_text_that_once_passed_is_masked_when_it_has_become_a_secret(monkeypatch):
    quoting, plain = "[input_value='Ann', input_type=str]", "cannot use zx81-spectrum"
    monkeypatch.setattr(settings, "current", settings.Settings(capture_content=True))
    assert [masked(quoting), masked(plain)] == [quoting, plain]

    monkeypatch.setattr(settings, "current", settings.Settings(capture_content=False))
    assert "Ann" not in masked(quoting)
    monkeypatch.setenv("SHOP_TOKEN", "zx81-spectrum")
    assert masked(plain) == "cannot use ***"


def test_redact_sees_masked_text(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings(redact=str.upper))

    assert redacted("password=swordfish") == "PASSWORD=***"


def test_scrub_false_masks_nothing(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings(scrub=False))

    assert redacted("password=swordfish") == "password=swordfish"
