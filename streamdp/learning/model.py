from streamdp.scoring.model import Model

__all__ = ["Model"]
