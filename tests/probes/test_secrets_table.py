"""Two tables: what is a secret and must go, and what is ordinary and must stay."""

import html
import json
import shlex
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from provtrack._probes.redaction import REDACTED, Redactor

KEY = "Zq7Lm2Xv9Rt4Kp8W" + "n3Yb6Hd1Fs5Gc0Jt"  # made up, like every secret here
HEX = "3f9a1c7be2d04856" + "a1b7c9d3e5f60718293a4b5c"

SECRETS = [
    ("password", "opensesame"),
    ("db.password", "correct-horse"),
    ("DB.PASSWORD", "p4ss!w0rd#x"),
    ("db_pass", "opensesame"),
    ("api_key", "opensesame"),
    ("apiKey", KEY),
    ("WANDB_API_KEY", HEX),
    ("wandb.key", HEX),
    ("aws_secret_access_key", "wJx7/" + KEY),
    ("AWS_ACCESS_KEY_ID", KEY),
    ("client_secret", "opensesame"),
    ("hf_token", "opensesame"),
    ("hub_token", KEY),
    ("use_auth_token", KEY),
    ("NEPTUNE_API_TOKEN", KEY + "=="),
    ("telegram_bot_token", "12345678:" + KEY),
    ("token", "hunter22"),
    ("token", KEY),
    ("vendor_token", KEY),
    ("vendor_token", "s3cr3tv4lu3"),
    ("vendor_key", "0b7e4a52-9c1d-4f3e-8a6b-5d2c7e9f1a34"),
    ("secrets.openai", KEY),
    ("auth", "me:opensesame"),
    ("auth", KEY),
    ("cookie", "sessionid=" + KEY),
    ("slack_webhook", "https://hooks.example.org/services/T01/B02/" + KEY),
]

ORDINARY = [
    ("lang_token", "eng_Latn"),
    ("LANG_TOKEN", "zho_Hans"),
    ("src_lang_token", "__en_XX__"),
    ("loss_token", "completion"),
    ("forced_bos_token", "fra_Latn"),
    ("bot_token", "<|begin_of_turn|>"),
    ("task_token", "transcribe"),
    ("speaker_token", "speaker12"),
    ("pooling_token", "mean_of_last_4"),
    ("response_token", "Assistant"),
    ("session_token", "session_start"),
    ("sentinel_token", "<extra_id_99>"),
    ("pad_token", "[PAD]"),
    ("token", "completion"),
    ("token", "eng_Latn"),
    ("token", "▁beautiful"),
    ("token_mixer", "Wav2Vec2FeatureExtractor"),
    ("token_pattern", r"\b\w\w+\b"),
    ("tokenizer", "meta-llama/Llama-3.1-8B-Instruct"),
    ("tokens_per_batch", "4194304000"),
    ("auth", "default"),
    ("auth", "oauth2"),
    ("auth", "kerberos"),
    ("auth", "application_default"),
    ("auth_method", "service_account"),
    ("auth_mode", "anonymous"),
    ("authorization", "required"),
    ("author", "somebody123"),
    ("credentials", "instance_profile"),
    ("credentials.region", "us-east-1"),
    ("cookie", "chocolate"),
    ("key", "validation/accuracy_top5"),
    ("metric_key", "eval_rouge2_fmeasure"),
    ("monitor_key", "val/mAP50-95"),
    ("state_dict_key", "model_ema.layer4.conv2"),
    ("client_key", "client_id"),
    ("client_key", "client01"),
    ("secret_backbone", "resnet50"),
    ("master_key", "encoder"),
    ("wandb_key", "val/accuracy"),
    ("model_key", "vit_base_patch16_224"),
    ("backbone_key", "resnet50pretrained"),
    ("cache_key", HEX),
    ("key_padding_mask", "bottom_right"),
    ("num_key_value_heads", "32"),
    ("keypoints", "coco17wholebody133"),
    ("passkey", "retrieval"),
    ("pass_at_k", "1,10,100"),
    ("forward_pass", "checkpointed"),
    ("second_pass", "rescoring"),
    ("low_pass", "butterworth4"),
    ("bypass", "residual2"),
    ("passage_field", "paragraph"),
    ("secret_size", "100"),
    ("secret_loss", "binary_cross_entropy"),
    ("secret_encoder", "convolutional"),
    ("secrets.backend", "keyring"),
    ("secretary_rule", "threshold"),
    ("password_policy", "permissive"),
    ("api_key_source", "environment"),
    ("api_key", "OPENAI_API_KEY"),
    ("api_key", "${oc.env:API_KEY}"),
    ("api_key", "???"),
    ("private_key", "keys/deploy.pem"),
    ("skip_connection", "concatenate"),
]


def as_param(redactor, name, value):
    return value, redactor.param(name, value)


def as_arguments(template):
    def redact(redactor, name, value):
        argv = ["train.py", *(word.format(name=name, value=value) for word in template)]
        return " ".join(argv), " ".join(redactor.command(argv))

    return redact


def as_file(file_name, template):
    def redact(redactor, name, value):
        text = template.format(name=name, value=value, json=json.dumps({name: value}))
        return text, redactor.source(text.encode(), file_name).decode()

    return redact


def as_output(template):
    def redact(redactor, name, value):
        text = template.format(name=name, value=value, json=json.dumps({name: value}))
        return text, redactor.output(text)

    return redact


PLACES = {
    "param": as_param,
    "option": as_arguments(["--{name}", "{value}"]),
    "override": as_arguments(["+{name}={value}"]),
    "opts": as_arguments(["--opts", "SOLVER.LR", "0.1", "{name}", "{value}"]),
    "yaml": as_file("a.yaml", "lr: 0.1\r\n{name}: {value}  # why\r\n"),
    "wandb's yaml": as_file("config.yaml", "{name}:\n  value: '{value}'\n"),
    "ini": as_file("a.ini", "[a]\n{name} = {value}\n"),
    "json": as_file("a.json", "{json}"),
    "python": as_file("a.py", "CONFIG = {json}\n"),
    "printed yaml": as_output("[INFO] {name}: {value}\nlr: 0.1"),
    "printed export": as_output("+ export {name}={value}"),
    "printed command": as_output("python a.py --{name} {value} --lr 1"),
    "printed namespace": as_output("Namespace(lr=0.1, {name}='{value}')"),
}


@pytest.mark.parametrize(("name", "value"), SECRETS, ids=lambda text: text[:20])
def test_a_secret_goes_from_every_place(name, value):
    results = {place: redact(Redactor({}), name, value) for place, redact in PLACES.items()}
    wrong = {
        place: after
        for place, (before, after) in results.items()
        if after != before.replace(value, REDACTED)
    }
    assert wrong == {}
    assert Redactor({name: value}).text(f"saw {value} there") == f"saw {REDACTED} there"


@pytest.mark.parametrize(("name", "value"), ORDINARY)
def test_an_ordinary_value_stays_in_every_place(name, value):
    redactor = Redactor({name: value})
    results = {place: redact(redactor, name, value) for place, redact in PLACES.items()}
    assert {place: after for place, (before, after) in results.items() if after != before} == {}
    assert list(redactor.known) == []


@pytest.mark.parametrize(
    "line",
    [
        "train.py --opts DB.PASSWORD @ SOLVER.LR 0.1",
        "train.py DB.PASSWORD @",
        "curl -u me:@ https://example.org",
        "curl -sSL -o x --user me:@ https://example.org",
        "curl -sume:@ https://example.org",
        "curl --user=me:@ https://example.org",
        "curl -u @: https://example.org",
        "curl -H 'X-Api-Key: @' https://example.org",
        "docker login -u me -p @ example.org",
        "sshpass -p @ ssh me",
        "mysql -u me -p@ runs",
    ],
)
def test_a_secret_goes_from_a_command_however_that_is_written(line):
    given, expected = line.replace("@", "opensesame"), line.replace("@", REDACTED)
    redactor = Redactor({})
    assert redactor.command(shlex.split(given)) == shlex.split(expected)
    assert list(redactor.known) == ["opensesame"]
    assert Redactor({}).command(["sh", "-c", given]) == ["sh", "-c", expected]
    assert Redactor({}).param("rest", shlex.split(given)) == shlex.split(expected)
    assert Redactor({}).text(f"+ {given}\n") == f"+ {expected}\n"
    assert Redactor({}).source(given.encode(), "run.sh") == expected.encode()


@pytest.mark.parametrize(
    "line",
    [
        "python -u train.py a:b",
        "docker run -u 1000:1000 -e HF_TOKEN -p 8080:80 image",
        "docker run -e HF_TOKEN pytorch/pytorch",
        "curl -u me:$PASSWORD https://example.org",
        "curl -o out.tar https://example.org:8080/a",
        "train.py --opts MODEL.TOKEN cls_only DATA.KEY image_id",
        "echo WANDB_API_KEY is not set",
        "mysql -u me -p runs",
        "echo I will tell you a secret: nothing",
    ],
)
def test_an_ordinary_command_stays(line):
    assert Redactor({}).command(line.split()) == line.split()
    assert Redactor({}).text(line) == line


AWKWARD = "t0p s3cret/é\\'\"<&$x9"
ESCAPES = {
    "json": lambda text: json.dumps(text)[1:-1],
    "json in json": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "url": quote,
    "form": quote_plus,
    "url in url": lambda text: quote(quote(text, safe="")),
    "shell": lambda text: shlex.quote(text)[1:-1],
    "bash -x": lambda text: text.replace("'", "'\\''"),
    "yaml": lambda text: text.replace("'", "''").replace(" ", "\n  "),
    "csv": lambda text: text.replace('"', '""'),
    "html": html.escape,
    "wrapped": lambda text: f"{text[:7]} │\n│   {text[7:]}",
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_a_known_secret_is_found_when_escaped(escape):
    redactor = Redactor({"PASSWORD": AWKWARD})
    assert redactor.text(f"({escape(AWKWARD)})") == f"({REDACTED})"


def test_a_key_is_found_when_wrapped_at_any_column_or_cut_short():
    redactor = Redactor({"API_KEY": KEY})
    for width in range(8, 40):
        wrapped = textwrap.fill(f"see{KEY}.", width)
        assert redactor.text(wrapped).replace("\n", "") == f"see{REDACTED}."
    assert redactor.text(f"| {KEY[:20]}… | 0.1 |") == f"| {REDACTED}… | 0.1 |"


def test_a_short_or_numeric_password_is_not_cut_from_longer_words_and_numbers():
    redactor = Redactor({"A_PASSWORD": "hunter2", "B_PASSWORD": "12345678"})
    assert redactor.text("hunter2 12345678") == f"{REDACTED} {REDACTED}"
    assert redactor.text("hunter25 0.12345678") == "hunter25 0.12345678"


def test_the_password_inside_a_url_is_learned():
    redactor = Redactor({"DATABASE_URL": "postgres://me:opensesame@db/runs"})
    assert redactor.text("me said opensesame") == f"me said {REDACTED}"


def test_a_vocabulary_is_no_list_of_passwords():
    vocabulary = json.dumps({"password": 20786, "secret": 3200, "token": 30001}, indent=1).encode()
    assert Redactor({}).source(vocabulary, "vocab.json") == vocabulary
