import ast
import json
import time

import pytest

from provtrack._probes.redaction import REDACTED, Redactor

# Assembled here, so that secret scanners find nothing in this file.
NOISE = "Zq7Lm2Xv9Rt4Kp8Wn3Yb6Hd1Fs5Gc0Jt2Ua4"
TOKENS = [
    *(prefix + NOISE for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "sk-proj-", "AIza")),
    "xoxb-" + "1234-5678-abcdefgh",
    "AKIA" + NOISE[:16].upper(),
    f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}",
]
PEM_LINES = ["-----BEGIN RSA " + "PRIVATE KEY-----", NOISE * 2, "c2hvcnQ=", "-----END RSA KEY-----"]


@pytest.fixture
def redactor():
    return Redactor({})


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:4])
def test_well_known_tokens_are_redacted_wherever_they_stand(redactor, token):
    assert redactor.text(token) == REDACTED
    assert redactor.text(f"401 for ({token}), retrying") == f"401 for ({REDACTED}), retrying"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("https://{}@example.org/repo.git", "me:p@ss"),
        ("https://{}@example.org/repo.git", "0123abcd"),
        ("postgres://{}@db:5432/runs", "me:hunter2"),
        ("https://example.org/a?X-Amz-Expires=60&X-Amz-Signature={}&b=1", "00ff00ff"),
        ("https://example.org/a?sv=2024&sig={}", "a%2Bb%3D"),
        ("https://example.org/a?access_token={}", "abc"),
        ("Authorization: Bearer {}", "abc123.def456"),
        ("Authorization: Basic {}", "bWU6aHVudGVyMg=="),
        ("Config(lr=0.1, api_key='{}')", "hunter2"),
    ],
)
def test_only_the_secret_part_of_a_url_or_header_goes(redactor, template, secret):
    once = redactor.text(template.format(secret))
    assert once == template.format(REDACTED)
    assert redactor.text(once) == once


@pytest.mark.parametrize(
    "harmless",
    [
        "task-12345678901234567890",
        "sk-learn-pipeline-baseline-v2",
        "hf_hub_download_with_retries",
        "Basic understanding of the bearer instruments; a Basic ResNet50.",
        "/data/secret-project/tokens/part-0001.bin",
        "e3b0c442" * 8,
        "ssh://git@example.org/repo.git",
        "docker://python:3.11@sha256:" + "ab12" * 16,
        "https://example.org/@me/post?page=2&sort_key=name&to=me@example.org",
        '{"token": "the", "pad_token": "<pad>"}',
        "caf\udce9 λ rate",
    ],
)
def test_ordinary_text_is_left_alone(redactor, harmless):
    assert redactor.text(harmless) == harmless


def test_values_of_secret_variables_are_redacted_even_when_encoded():
    redactor = Redactor(
        {
            "WANDB_API_KEY": "plainword",
            "PGPASSWORD": "plainword/2",
            "MY_TOKEN": "caf\udce9caf\udce9",
        }
    )
    text = "plainword plainword/2 plainword%2F2 caf\udce9caf\udce9"
    assert redactor.text(text).split() == [REDACTED] * 4


def test_paths_switches_and_short_values_are_not_learned(tmp_path):
    environ = {
        "SSH_AUTH_SOCK": "/run/agent.123",
        "GOOGLE_APPLICATION_CREDENTIALS": "/keys/account.json",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "/var/run/identity",
        "CLIENT_SECRET": str(tmp_path),
        "PWD": "/home/somebody",
        "GIT_AUTHOR_NAME": "Some Body",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true",
        "DB_PASSWORD": "short",
    }
    text = " ".join(environ.values())
    assert Redactor(environ).text(text) == text


@pytest.mark.parametrize(
    "template",
    [
        ["--api-key", "@"],
        ["--hf_token=@"],
        ["+db.password=@"],
        ["--config", '{"db": {"password": "@"}, "lr": 0.1}'],
        ['--config={"apiKey": "@"}'],
        ["db={user:me,password:@}"],
        ["sh", "-c", "API_TOKEN=@ python train.py"],
        ["sh", "-c", "python train.py --password @ --lr 1"],
        ["out/@/x", "--secret", "@"],
    ],
    ids=" ".join,
)
def test_a_secret_on_the_command_line_is_redacted_and_learned(redactor, template):
    def filled(value):
        return [part.replace("@", value) for part in template]

    assert redactor.command(filled("opensesame")) == filled(REDACTED)
    assert redactor.text("said opensesame") == f"said {REDACTED}"


def test_an_ordinary_command_line_is_unchanged(redactor):
    line = (
        "train.py --max-tokens 4096 --tokenizer=bert-base-uncased --eos_token </s> --password "
        '--use-auth-token data/train --token-file secrets/hf --sort-key length {"a":1} x=1e-3'
    )
    assert redactor.command(line.split()) == line.split()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 4096),
        ("tokenizer", "bert-base-uncased"),
        ("eos_token", "endoftext"),
        ("sentinel_token", "<extra_id_0>"),
        ("pad_token_id", 50256),
        ("token_dropout", "0.1"),
        ("use_auth_token", True),
        ("sort_key", "sequence_length"),
        ("cache_key", NOISE),
        ("author", "Somebody Else"),
        ("password.min_length", 8),
        ("forward_pass", "checkpointed"),
        ("api_key", None),
        ("api_key_env", "OPENAI_API_KEY"),
        ("special_tokens", ["[CLS]", "beginning"]),
    ],
)
def test_ordinary_params_survive(redactor, name, value):
    assert redactor.param(name, value) == value


def test_params_are_redacted_at_any_depth_and_learned(redactor):
    value = [{"password": 1234, "port": 5432, "apiKeys": ["opensesame"], "vendor_key": NOISE}]
    before = json.dumps(value)
    assert redactor.param("db", value) == [
        {"password": REDACTED, "port": 5432, "apiKeys": [REDACTED], "vendor_key": REDACTED}
    ]
    assert json.dumps(value) == before
    assert redactor.param("note", "opensesame") == REDACTED


@pytest.mark.parametrize(
    "template",
    [
        'API_KEY = "@"',
        "api_key: str | None = '@'",
        'PASSWORD = """@"""',
        'login(user="me", token="@")',
        'os.environ["WANDB_API_KEY"] = "@"',
        'os.getenv("HF_TOKEN", "@")',
        'parser.add_argument("--api-key", type=str, default="@")',
        """config = '{"secret": "@"}'""",
    ],
)
def test_a_literal_in_python_is_redacted_and_the_code_still_parses(redactor, template):
    redacted = redactor.source(template.replace("@", "hunter2").encode())
    assert redacted == template.replace("@", REDACTED).encode()
    ast.parse(redacted)


@pytest.mark.parametrize(
    "template",
    [
        "db:\r\n  password: @\r\n  port: 1\r\n",
        "- api_key: @  # rotate\n",
        "TOKEN=@\n",
        "export HF_TOKEN=@\n",
        "[default]\naws_secret_access_key = @\n",
        "diff --git a/a.py b/a.py\n+token=other_token\ndiff --git a/a.yml b/a.yml\n-password: @\n",
    ],
)
def test_an_unquoted_secret_in_a_settings_file_is_redacted(redactor, template):
    redacted = redactor.source(template.replace("@", "hunter2").encode())
    assert redacted == template.replace("@", REDACTED).encode()


@pytest.mark.parametrize(
    "code",
    [
        b"token = tokenizer(x)",
        b'pad_token = "<pad>"',
        b"password: str",
        b"login(\n    password=args.password,\n)",
        b"import db\ndb.login(password=typed_by_user)",
        b'print("password: " + typed + "!")',
        b'url = f"postgres://{user}:{password}@db"',
        b'headers = {"Authorization": "Bearer " + token}',
        b'api_key = os.environ["API_KEY"]',
        b"TOKEN=$HF_TOKEN\npassword: ${oc.env:PASSWORD}",
        b"# caf\xe9 \xff\xfe\r\n",
    ],
)
def test_ordinary_source_keeps_every_byte(redactor, code):
    assert redactor.source(code) == code


def test_bytes_that_are_not_utf8_survive_beside_a_secret(redactor):
    assert redactor.source(b'# \xe9\nSECRET = "x\xff"\n') == b'# \xe9\nSECRET = "[REDACTED]"\n'


def test_a_private_key_goes_and_the_code_around_it_still_parses(redactor):
    expected = [PEM_LINES[0], REDACTED, REDACTED, PEM_LINES[3]]
    assert redactor.text("\n".join(PEM_LINES)).splitlines() == expected
    code = "(\n" + "".join(f'    "{line}\\n"\n' for line in PEM_LINES) + ")"
    assert ast.literal_eval(redactor.source(code.encode()).decode()).splitlines() == expected


@pytest.mark.parametrize(
    "unit",
    [
        *("a", "A", "A.", " ", "-", "\\", "a=", 'a="', "eyJ", "://a:", "?a=", "--a ", "{a:"),
        *("password:", "\r#", NOISE[:6], PEM_LINES[0]),
    ],
)
def test_time_stays_linear_on_repetitive_text(redactor, unit):
    redactor.learn(NOISE)
    text = 'key="://' + unit * (100_000 // len(unit))
    started = time.process_time()
    redactor.source(text.encode())
    assert time.process_time() - started < 1.0
