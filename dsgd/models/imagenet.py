"""ImageNet weights for the built-in models, fetched by timm from Hugging Face."""

from functools import lru_cache

from torch import nn

from dsgd import randomness
from dsgd.errors import InputError


@lru_cache(maxsize=1)  # workers that start differently each ask for it
@randomness.preserved_globals()
def imagenet_model(name: str, channels: int) -> nn.Module:
    """The pretrained model without its classifier, its first layer fitted to `channels`.

    Only read it.
    """
    try:
        import timm

        return timm.create_model(name, pretrained=True, in_chans=channels, num_classes=0)
    except ImportError as error:
        raise InputError("model.args.pretrained: needs timm. Run: pip install timm") from error
    except OSError as error:
        raise InputError(
            f"model.args.pretrained: cannot fetch timm/{name} from Hugging Face: {error}"
        ) from error
