# Makes fda_smoothing.json: R's fda on simulated curves.   Rscript fda_smoothing.R > fda_smoothing.json
suppressMessages({library(fda); library(jsonlite)})
set.seed(1)

record <- function(t, y, basis, operator, lambda, at, exact = NULL) {
  fit <- smooth.basis(t, y, fdPar(basis, operator, lambda, penmat = exact))
  list(t = t, y = t(y), lambda = lambda, at = at, coefficients = t(fit$fd$coefs), df = fit$df,
       gcv = unname(fit$gcv), second = t(eval.fd(at, fit$fd, 2)), penalty = eval.penalty(basis, operator),
       gram = eval.penalty(basis, 0), variance = diag(eval.bifd(at, at, var.fd(fit$fd))),
       eigenvalues = pca.fd(fit$fd, 3)$values[1:3])
}

ages <- c(seq(1, 2, 0.25), 3:8, seq(8.5, 18, 0.5))
growth <- sapply(1:6, function(i) {
  70 + 22 * sqrt(ages) + rnorm(1, 0, 4) + 14 * plogis(ages, rnorm(1, 13), 0.8) + rnorm(length(ages), 0, 0.3)
})
splines <- create.bspline.basis(range(ages), norder = 6, breaks = ages)

days <- seq(2.5, 362.5, 5)
seasons <- sapply(1:6, function(i) {
  angle <- 2 * pi * days / 365
  rnorm(1, 5, 3) - rnorm(1, 12, 2) * cos(angle - rnorm(1, 0.3, 0.1)) + rnorm(1) * sin(2 * angle) + rnorm(length(days))
})
waves <- create.fourier.basis(c(0, 365), 21, 365)
harmonic <- vec2Lfd(c(0, (2 * pi / 365)^2, 0), c(0, 365))
# fda integrates this penalty numerically. On whole periods it is exactly diagonal.
omega <- 2 * pi / 365
frequency <- c(0, rep(1:10, each = 2)) * omega
exact <- diag((frequency * (omega^2 - frequency^2))^2)

cat(toJSON(list(
  fda = as.character(packageVersion("fda")),
  bspline = record(ages, growth, splines, 4, 0.1, seq(1, 18, length.out = 12)),
  fourier = record(days, seasons, waves, harmonic, 1e6, seq(0, 365, length.out = 12)),
  fourier_exact = record(days, seasons, waves, harmonic, 1e6, seq(0, 365, length.out = 12), exact)
), digits = NA, auto_unbox = TRUE))
