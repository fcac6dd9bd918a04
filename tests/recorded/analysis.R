# Writes analysis.json, the R results that test_analysis_against_r.py compares with.
# Usage: Rscript analysis.R (needs lmerTest, pbkrtest, emmeans, mmrm and jsonlite)
suppressPackageStartupMessages({library(lmerTest); library(emmeans); library(mmrm)})
emm_options(lmer.df = "satterthwaite")
trial <- read.csv("../../src/ranef/datasets/trial.csv", stringsAsFactors = TRUE)
trial <- transform(trial, visit = factor(week), patient = factor(patient))
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
pick <- function(table, ...) unname(as.matrix(as.data.frame(table)[, c(...)]))

lines <- lmer(score ~ baseline + arm * week + (week | patient), trial, control = tight)
visits <- score ~ baseline + arm * visit + us(visit | patient)
plain <- mmrm(visits, trial, optimizer = "nlminb")
adjusted <- mmrm(visits, trial, method = "Kenward-Roger", vcov = "Kenward-Roger-Linear", optimizer = "nlminb")
by_arm <- emmeans(lines, "arm", at = list(week = 12))
tests <- c("estimate", "SE", "df", "p.value")
answers <- list(
  source = paste(sapply(c("lme4", "lmerTest", "pbkrtest", "emmeans", "mmrm"), function(p) paste(p, packageVersion(p))), collapse = ", "),
  kenward_roger = pick(coef(summary(lines, ddf = "Kenward-Roger")), "Std. Error", "df"),
  kenward_roger_f = pick(anova(lines, ddf = "Kenward-Roger"), "DenDF", "F value"),
  means = pick(by_arm, "emmean", "SE", "df"),
  tukey = pick(summary(pairs(by_arm), infer = TRUE), tests, "lower.CL"),
  holm = pick(summary(contrast(by_arm, "trt.vs.ctrl", ref = 3, adjust = "holm"), infer = TRUE), tests, "lower.CL"),
  bonferroni = pick(summary(contrast(by_arm, list(a = c(1, 1, -2), b = c(1, -1, 0)), adjust = "bonferroni"), infer = TRUE), tests, "lower.CL"),
  slopes = pick(emtrends(lines, "arm", "week"), "week.trend", "SE", "df"),
  slope_pairs = pick(pairs(emtrends(lines, "arm", "week")), tests),
  group_test = ranova(lines)$LRT[2],
  mmrm_loglik = as.numeric(logLik(plain)),
  mmrm_sds = unname(sqrt(diag(VarCorr(plain)))),
  mmrm = pick(pairs(emmeans(plain, "arm", by = "visit")), tests),
  mmrm_kenward_roger = pick(pairs(emmeans(adjusted, "arm", by = "visit")), tests)
)
jsonlite::write_json(answers, "analysis.json", digits = 8, auto_unbox = TRUE)
