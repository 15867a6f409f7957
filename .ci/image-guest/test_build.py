"""The Dockerfile, under each of Docker's builders."""

import pytest
from containers import Container, complete, run
from hub import PRIVATE, PUBLIC, TOKEN

BUILDERS = ["classic", "buildkit"]


def build(builder: str, *arguments: str) -> str:
    """Returns the image's name."""
    is_buildkit = builder == "buildkit"
    settings = [f"DOCKER_BUILDKIT={is_buildkit:d}", f"HF_TOKEN={TOKEN}"]
    log = run("env", *settings, "docker", "build", "--tag=built", *arguments, ".")
    assert ("load build definition" if is_buildkit else "Step 1/") in log
    return "built"


def generate_offline(image: str) -> str:
    return run("docker", "run", "--network=none", image, "generate", "--max-tokens=4", "a")


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_plain_build_downloads_a_model_to_its_volume_and_serves_it(builder: str) -> None:
    server = Container.start(f"--volume={builder}:/app/models", build(builder), "--model", PUBLIC)
    server.wait_until_ready()
    assert complete()["model"] == PUBLIC
    assert server.execute("id", "-u") == "10001"
    assert run("find", f"/var/lib/docker/volumes/{builder}", "-name", "model.safetensors")


@pytest.mark.parametrize("builder", BUILDERS)
def test_every_build_argument_takes_effect(builder: str) -> None:
    # Each base gets a mark that can be found in the result.
    mark = "FROM {}\nRUN echo marked >{}\n"
    certificates = "/etc/ssl/certs/ca-certificates.crt"
    run("docker", "build", "--tag=other-build", "-", stdin=mark.format("rust:1-bookworm", f">{certificates}"))
    run("docker", "build", "--tag=other-runtime", "-", stdin=mark.format("debian:bookworm-slim", "/mark"))
    settings = ["BUILD_IMAGE=other-build", "RUNTIME_IMAGE=other-runtime", f"MODEL={PUBLIC}", "PACKAGES=libvulkan1"]
    image = build(builder, *(f"--build-arg={setting}" for setting in settings))
    generate_offline(image)
    script = f"grep -x marked {certificates} && grep -x marked /mark && ls /usr/lib/*/libvulkan.so.1"
    run("docker", "run", "--network=none", "--entrypoint=sh", image, "-c", script)


def test_a_secret_bakes_a_private_model_and_is_kept_nowhere() -> None:
    # Forgetting the secret must fail, and must leave nothing in the cache that spoils the next try.
    with pytest.raises(RuntimeError, match="if it is private, set HF_TOKEN"):
        build("buildkit", f"--build-arg=MODEL={PRIVATE}")
    image = build("buildkit", f"--build-arg=MODEL={PRIVATE}", "--secret", "id=hf_token,env=HF_TOKEN")
    generate_offline(image)

    # Docker's folder has every layer, history and build cache. The model's name shows that the search can find things.
    found = run("grep", "-rahoF", "-e", TOKEN, "-e", PRIVATE, "/var/lib/docker")
    assert set(found.split()) == {PRIVATE}
