import pytest

from latentcast.errors import IncompatibleError, InputError, LatentcastError
from tests.support import tiny

CLEAN = """\
sources:
  analysis:
    weight: 1
    encoders: [tiny-encoder@1]
processors: [tiny-processor-6h@1, tiny-processor-1h@1]
decoders: [tiny-decoder@1]
"""


@pytest.fixture
def resolve(store, tmp_path):
    tiny.publish_pipeline(store)

    def run(content):
        path = tmp_path / "my pipeline.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return store.resolve(path)

    return run


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace("  ", "\t"),
        "---\n# Ours\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("[", "").replace("]", "").replace("decoders", "decoder"),
        CLEAN.replace("@1", "").replace("    weight: 1\n", ""),
        CLEAN.replace("[tiny-decoder@1]", "\n  - 'tiny-decoder@1'"),
    ],
)
def test_a_file_as_people_save_it_is_the_same_pipeline(store, resolve, saved):
    assert resolve(saved).record.digest == store.named("tiny").record.digest


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "decoders: [other]\n", "line 7.*'decoders' is given twice"),
        (CLEAN.replace("weight", "wieght"), "wieght"),
        (CLEAN.replace("weight: 1", "weight: -1"), "weight"),
        (CLEAN.replace("decoder@1", "decoder@7"), "no component tiny-decoder@7"),
        (
            CLEAN.replace("tiny-decoder", "tiny-processor-6h"),
            "as decoder, but its role is processor",
        ),
        (CLEAN.replace("1h@1", "6h@1"), "twice"),
        ("", "not valid"),
        ("a: &a [*a]", "not valid"),
        (b"\x89PNG\x00", "not a YAML text file"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(resolve, content, cause):
    with pytest.raises(LatentcastError, match=cause):
        resolve(content)


def test_yaml_cannot_run_code(resolve, tmp_path):
    with pytest.raises(InputError):
        resolve(f"!!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("part", ["encoder", "processor-6h", "decoder"])
def test_parts_of_two_spaces_do_not_mix(store, resolve, part):
    tiny.publish_pipeline(store, "twin")
    with pytest.raises(IncompatibleError, match=f"mixes latent spaces: twin-{part}@1"):
        resolve(CLEAN.replace(f"tiny-{part}", f"twin-{part}"))
