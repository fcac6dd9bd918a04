# The R side of calls.py. Usage: Rscript calls.R CSV FORMULA FAMILY SECONDS
# Each call stands under the text of ranef's nearest one. The fit gets three times as long.
given <- commandArgs(trailingOnly = TRUE)
family <- given[3]
package <- switch(family, gaussian = "lmerTest", ordinal = "ordinal", cox = "coxme", "glmmTMB")
if (!grepl("|", given[2], fixed = TRUE)) package <- "stats"
suppressMessages({library(package, character.only = TRUE); library(emmeans); library(survival)})
emm_options(lmer.df = "satterthwaite", lmerTest.limit = Inf, rg.limit = 1e5)
data <- read.csv(given[1], stringsAsFactors = TRUE)
if (family == "ordinal") data$y <- ordered(data$y)
model <- as.formula(given[2])

timed <- function(name, call, limit = as.numeric(given[4])) {
  setTimeLimit(elapsed = limit, transient = TRUE)
  began <- Sys.time()
  found <- try(suppressMessages(suppressWarnings(eval(call, globalenv()))), silent = TRUE)
  setTimeLimit()
  seconds <- as.numeric(Sys.time() - began, units = "secs")
  if (!inherits(found, "try-error") || seconds > limit) cat(sprintf('["%s", %.4f]\n', name, seconds))
  if (!inherits(found, "try-error")) found
}

m <- timed("fit data", switch(package,
  stats = switch(family,
    gaussian = quote(lm(model, data)),
    binomial = , poisson = quote(glm(model, family, data)),
    ordinal = bquote(ordinal::clm(.(model), data = data)),
    cox = bquote(coxph(.(model), data)),
    bquote(survreg(.(model), data, dist = family))
  ),
  lmerTest = quote(lmer(model, data)),
  ordinal = bquote(clmm(.(model), data = data)),
  coxme = quote(coxme(model, data)),
  quote(glmmTMB(model, data, switch(family, negbinomial = nbinom2(), beta = beta_family(), gamma = Gamma("log"), family)))
), 3 * as.numeric(given[4]))
calls <- alist(
  "repr(m)" = capture.output(summary(m), if (inherits(m, "survreg")) concordance(m)),
  "m.coefficients()" = coef(summary(m)),
  "m.anova()" = if (family == "gaussian") anova(m) else joint_tests(m),
  "m.group_effects()" = ranef(m, condVar = TRUE),
  "m.predict(data, 'link')" = predict(m, data, se.fit = TRUE),
  "m.predict(data)" = predict(m, data, type = "response", se.fit = TRUE),
  "m.survival(data[:1000], [100, 365])" = summary(survfit(m, data[1:1000, ]), times = c(100, 365)),
  "m.predict(data[:1000], 'median')" = if (family == "cox") quantile(survfit(m, data[1:1000, ]), 0.5) else predict(m, data[1:1000, ], "quantile", TRUE, p = 0.5),
  "m.concordance" = if (grepl("Surv", given[2])) concordance(m) else stop(),
  "m.baseline_hazard()" = basehaz(m),
  "m.proportional_hazards()" = cox.zph(m),
  "m.residuals()" = residuals(m),
  "m.simulate(10, 0)" = simulate(m, 10),
  "m.means('arm')" = summary(emmeans(m, "arm", type = "response")),
  "m.contrasts('arm')" = summary(pairs(emmeans(m, "arm"))),
  "m.means('site')" = summary(emmeans(m, "site", type = "response")),
  "m.slopes('x', by='arm')" = summary(emtrends(m, "arm", "x")),
  "m.r2()" = performance::r2_nakagawa(m),
  "m.save(folder / 'm.ranef')" = saveRDS(m, tempfile())
)
if (!is.null(m)) for (name in names(calls)) timed(name, calls[[name]])
