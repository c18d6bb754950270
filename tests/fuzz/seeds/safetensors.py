from fuzz import ROOT


def seeds():
    files = sorted((ROOT / "tests/runtime/data").rglob("*.safetensors"))
    return {f"{index}-{file.name}": file.read_bytes() for index, file in enumerate(files)}
