import shardwriter
from stream import Csm, TokenLM
from tests.stream.cases import Case, once
from tests.stream.cases.codes_and_waves import SPOKEN
from tests.support.token_models import seeded_csm
from tests.support.tokenizers import save_llama_tokenizer


@once
def small_tokenizer(fixture):
    return save_llama_tokenizer(fixture("tmp_path_factory").mktemp("tokenizer"), 1000)


@once
def llama_tokenizer(fixture):
    return save_llama_tokenizer(fixture("tmp_path_factory").mktemp("tokenizer"))


@once
def csm_dataset(fixture):
    folder = fixture("tmp_path_factory").mktemp("csm")
    seeded_csm().codec_model.save_pretrained(folder / "mimi")
    options = {"codec": folder / "mimi", "codebooks": 32, "phonemizer": None, "jobs": 1, "device": "cpu"}
    shardwriter.pack(fixture("spoken"), folder / "dataset", **options)
    return folder / "dataset"


# Rare, since each stretch runs the codec.
COMMON = {"padded": "input_ids", "lengths": "lengths", "stretch": {"stretch_prob": 0.1}, "reencodes": True}

CASES = [
    Case(
        name="token_lm",
        **SPOKEN,
        recipe=lambda fixture: TokenLM(tokenizer=small_tokenizer(fixture), codebooks=2, prompt_prob=0.5),
        max_frames=2600,
        **COMMON,
    ),
    Case(
        name="token_lm_packed",
        **SPOKEN,
        recipe=lambda fixture: TokenLM(tokenizer=small_tokenizer(fixture), codebooks=2, prompt_prob=0.5, pack_to=1280),
        max_frames=2600,
        packed=True,
        **COMMON,
    ),
    Case(
        name="csm",
        data=csm_dataset,
        corpora=SPOKEN["corpora"],
        recipe=lambda fixture: Csm(tokenizer=llama_tokenizer(fixture), prompt_prob=0.5, depth_share=0.5),
        max_frames=400,
        **COMMON,
    ),
]
