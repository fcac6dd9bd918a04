# Writes survival.json, the R results that test_survival_against_r.py compares with.
# Usage: Rscript survival.R (needs survival, coxme and jsonlite)
suppressPackageStartupMessages({library(survival); library(coxme)})
case <- function(data, formula, weights = NULL, ...) list(data = data, formula = formula, weights = weights, ...)
sample_rows <- c(1, 9, 30, 44)

load_data <- function(case) {
  data <- getExportedValue("survival", case$data)
  data[] <- lapply(data, function(x) if (is.factor(x)) type.convert(as.character(x), as.is = FALSE) else
    if (is.integer(x)) as.numeric(x) else x)
  data$.w <- if (is.null(case$weights)) rep(1, nrow(data)) else as.numeric(data[[case$weights]])
  data
}

cox <- function(case) {
  data <- load_data(case)
  model <- coxph(as.formula(case$formula), data, weights = .w, robust = FALSE, x = TRUE, model = TRUE)
  curves <- lapply(sample_rows[1:2], function(row) {
    curve <- survfit(model, data[row, ], conf.type = "log-log")
    at <- summary(curve, times = case$times)
    list(band = cbind(at$surv, at$lower, at$upper), median = unname(unlist(quantile(curve, 0.5))),
         restricted = unname(summary(curve, rmean = max(case$times))$table["rmean"]))
  })
  # coxph's own centre ignores the weights of (start, stop] data, and only of those.
  weights <- if (is.null(model$weights)) rep(1, model$n) else model$weights
  centre <- apply(model.matrix(model), 2, weighted.mean, weights) * (model$means != 0)
  baseline <- basehaz(model, centered = FALSE)$hazard * exp(sum(centre * coef(model)))
  c(case, list(
    loglik = as.numeric(logLik(model)), bic = BIC(model), estimate = I(unname(coef(model))),
    std_error = I(unname(sqrt(diag(vcov(model))))), concordance = model$concordance[["concordance"]],
    tests = c(2 * diff(model$loglik), model$wald.test),
    martingale = unname(residuals(model)[sample_rows]), deviance = unname(residuals(model, "deviance")[sample_rows]),
    schoenfeld_squares = I(unname(colSums(as.matrix(residuals(model, "schoenfeld"))^2))),
    proportional = sapply(c("km", "rank", "identity", "log"), simplify = FALSE,
                          function(g) unname(cox.zph(model, g)$table[, "chisq"])),
    last_baseline = max(baseline), curves = curves))
}

frailty <- function(case) {
  model <- coxme(as.formula(case$formula), load_data(case), control = coxme.control(sparse = c(1e6, 0), eps = 1e-10))
  c(case, list(loglik = model$loglik[["Integrated"]], estimate = I(unname(fixef(model))),
               std_error = I(unname(sqrt(diag(vcov(model))))), variance = I(sort(unname(unlist(VarCorr(model)))))))
}

parametric <- function(case) {
  data <- load_data(case)
  model <- survreg(as.formula(case$formula), data, weights = .w, dist = case$family)
  median <- predict(model, data[sample_rows, ], type = "uquantile", p = 0.5, se.fit = TRUE)
  c(case, list(loglik = as.numeric(logLik(model)), estimate = unname(coef(model)), shape = 1 / model$scale,
               std_error = unname(sqrt(diag(vcov(model))))[seq_along(coef(model))],
               concordance = concordance(model)$concordance,
               median = unname(exp(median$fit + outer(median$se.fit, qnorm(c(0.5, 0.025, 0.975)))))))
}

curves <- function(case) {
  data <- load_data(case)
  pooled <- as.formula(sub(" \\+ strata.*", "", case$formula))
  fit <- survfit(pooled, data, conf.type = "log-log")
  table <- summary(fit)
  means <- summary(fit, rmean = case$horizon)$table
  c(case, list(sums = sapply(table[c("time", "n.risk", "n.event", "surv", "lower", "upper")], sum, na.rm = TRUE, USE.NAMES = FALSE),
               medians = unname(do.call(cbind, quantile(fit, 0.5))), restricted = unname(means[, c("rmean", "se(rmean)")]),
               logrank = if (!grepl("start", case$formula)) survdiff(as.formula(case$formula), data)$chisq))
}

results <- list(
  source = sprintf("survival %s, coxme %s", packageVersion("survival"), packageVersion("coxme")),
  cox = lapply(list(
    case("veteran", "Surv(time, status) ~ karno + celltype + age", times = c(5, 60, 300)),
    case("veteran", "Surv(time, status) ~ karno * prior + strata(trt)", "diagtime", times = c(5, 60, 300)),
    case("heart", "Surv(start, stop, event) ~ age + surgery + transplant", times = c(10, 100, 500)),
    case("cgd", "Surv(tstart, tstop, status) ~ treat + age + strata(sex)", "enum", times = c(100, 250)),
    case("kidney", "Surv(time, status) ~ sex", times = c(20, 200))), cox),
  frailty = lapply(list(
    case("kidney", "Surv(time, status) ~ age + sex + (1 | id)"),
    case("cgd", "Surv(tstart, tstop, status) ~ treat + (1 | id)"),
    case("retinopathy", "Surv(futime, status) ~ trt + strata(type) + (1 | id)"),
    case("veteran", "Surv(time, status) ~ age + (1 | celltype) + (1 | karno)")), frailty),
  parametric = lapply(c(
    lapply(c("weibull", "exponential", "lognormal", "loglogistic"),
           function(name) case("veteran", "Surv(time, status) ~ karno + celltype", family = name)),
    list(case("veteran", "Surv(time, status) ~ karno", "diagtime", family = "weibull"))), parametric),
  curves = lapply(list(
    case("ovarian", "Surv(futime, fustat) ~ rx", horizon = 700),
    case("veteran", "Surv(time, status) ~ celltype + strata(trt)", horizon = 150),
    case("veteran", "Surv(time, status) ~ trt + prior", horizon = 150),
    case("heart", "Surv(start, stop, event) ~ surgery", horizon = 500)), curves))
writeLines(jsonlite::toJSON(results, auto_unbox = TRUE, digits = I(9), null = "null", na = "null"), "survival.json")
