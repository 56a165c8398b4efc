from fdastats.components.estimate import Estimate


class LikelihoodEstimate(Estimate):
    pass
