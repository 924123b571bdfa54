import re
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.install_scripts import install_scripts

HERE = Path(__file__).parent
# `gin/` has no __init__.py, which would hide the gin library, so it is mapped into the package.
GIN_PACKAGES = [f"t0x.gin_files.{path.name}" for path in (HERE / "gin").iterdir() if path.is_dir()]
LM_EVAL = "lm-eval>=0.4.13,<0.5"  # With none of its extras, so with no PyTorch.
LM_EVAL_HOOK = "t0x_lm_eval.pth"


class InstallHook(install_scripts):
    """Puts the hook in site-packages. Scripts are the only loose files that an editable install takes too."""

    def run(self):
        super().run()
        (site_packages := Path(self.install_dir).parent / "purelib").mkdir(exist_ok=True)
        Path(self.install_dir, LM_EVAL_HOOK).replace(site_packages / LM_EVAL_HOOK)


setup(
    name="t0x",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "t0x/__init__.py").read_text())[0],
    description="Train and evaluate prompted multitask models in JAX",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    classifiers=[f"Programming Language :: Python :: {version}" for version in ("3.11", "3.12", "3.13")],
    packages=[*find_packages(include=["t0x", "t0x.*", "seqio_tasks"]), *GIN_PACKAGES],
    package_dir={"t0x.gin_files": "gin"},
    package_data={"": ["*.gin", "*.html", "*.pyi", "py.typed"], "t0x.editor": ["static/*"]},
    scripts=[f"scripts/{LM_EVAL_HOOK}"],
    cmdclass={"install_scripts": InstallHook},
    entry_points={"console_scripts": ["t0x = t0x.cli.main:main"]},
    install_requires=[
        "cloudpickle>=3",
        "datasets>=4",
        "etils[epath]>=1.12",
        "flax>=0.12.8,<0.13",
        "fsspec>=2025.3",
        "gcsfs>=2025.3",
        "gin-config>=0.5",
        "huggingface-hub>=1",
        "ijson>=3.3",
        "importlib-resources",  # tensorflow-datasets imports it without asking for it.
        "jax>=0.10.2,<0.12.1",  # Flax 0.12 does not import beside later releases.
        "jaxtyping>=0.3",
        "jinja2>=3.1.6",  # Earlier sandboxes have known escapes.
        "joblib>=1.5",
        "lazy-loader>=0.4",
        "matplotlib>=3.10",
        "numpy>=2,<2.6",  # TensorFlow does not import beside later releases.
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12,<0.13",
        "pandas>=2.2",
        "platformdirs>=4",
        "protobuf>=5",
        "pyarrow>=18.1",  # Colab's, which its runtime has already imported. A newer one would need a restart.
        "pydantic>=2.10",
        "pypi-simple>=1.6",
        "pyyaml>=6",
        "requests>=2.32",
        "rouge-score>=0.1.2",
        "sacrebleu>=2.4",
        "safetensors>=0.5",
        "sentencepiece>=0.2",
        "seqio>=0.0.20",
        "tabulate>=0.9",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.10",
        "tokenizers>=0.21,<1",  # Version 1 has another API, and transformers does not accept it.
        "tqdm>=4.66",
    ],
    extras_require={
        "beam": ["apache-beam>=2.70"],
        "cuda": ["jax[cuda12]"],
        "edit": ["flask>=3.1"],
        "lm-eval": [LM_EVAL],
        "notebook": ["ipykernel>=6.29", "ipywidgets>=8"],
        "tpu": ["jax[tpu]"],
        "wandb": ["wandb>=0.22"],
        "test": [
            "build>=1.2",
            "flask>=3.1",
            "import-linter>=2.18",
            "ipykernel>=6.29",
            "ipywidgets>=8",
            LM_EVAL,
            "mypy>=1.15",
            "nbclient>=0.10",
            "pip>=23",  # An environment that uv made has none.
            "playwright>=1.50",
            "pytest>=8",
            "pytest-xdist>=3.6",
            "ruff>=0.12",
            "wandb>=0.22",
            "setuptools>=70.1",  # To build the wheel with no download.
        ],
    },
)
