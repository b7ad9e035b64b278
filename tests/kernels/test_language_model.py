import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks/language_model.py"


@pytest.mark.slow
def test_the_benchmark_compares_a_tiny_llama_and_each_of_its_calls(tmp_path):
    pytest.importorskip("torch")
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"unknown": 1}, unk_token="unknown"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)

    options = "--model=.", "--prompt=1", "--tokens=3", "--threads=1", "--rounds=1", "--budget=1", "--skip=compile"
    done = subprocess.run([sys.executable, BENCHMARK, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == ("SLOWER" in done.stdout), done.stderr
    (error,) = re.findall(r"^cubeops, tuned .*, (\S+)$", done.stdout, re.MULTILINE)
    assert 0 < float(error) < 0.02
    assert re.search(r"^\[1, 1, 32\] @ \[32, 32\]( +[\d.]+){3}  \w+", done.stdout, re.MULTILINE)
