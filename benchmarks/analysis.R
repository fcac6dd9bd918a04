# The R side of analysis.py. Usage: Rscript analysis.R TASK DATA.csv. Prints seconds and a check value.
suppressPackageStartupMessages({library(lme4); library(mmrm)})
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
task <- switch(arguments[1],
  bootstrap = {
    fit <- lmer(Reaction ~ Days + (Days | Subject), data)
    function() sd(suppressWarnings(suppressMessages(bootMer(fit, fixef, 1000)))$t[, 2])
  },
  profile = {
    fit <- lmer(Reaction ~ Days + (Days | Subject), data, REML = FALSE)
    function() suppressMessages(confint(profile(fit, which = c(1, 3:6))))["Days", 2]
  },
  kenward_roger = {
    fit <- lmer(normexam ~ standLRT + (standLRT | school), data)
    function() pbkrtest::Lb_ddf(c(0, 1), vcov(fit), pbkrtest::vcovAdj(fit))
  },
  mmrm = function() {
    fit <- mmrm(y ~ baseline + arm * visit + us(visit | id), data)
    summary(fit)
    as.numeric(logLik(fit))
  }
)
seconds <- c()
while (sum(seconds) < 3) seconds <- c(seconds, system.time(value <- task())[["elapsed"]])
cat(median(seconds), value, "\n")
