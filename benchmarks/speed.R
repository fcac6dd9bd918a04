# The R side of speed.py. Usage: Rscript speed.R PACKAGE CSV FORMULA FAMILY ZERO_INFLATION
given <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(given[1], character.only = TRUE))
rows <- read.csv(given[2], stringsAsFactors = TRUE)
model <- as.formula(given[3])
family <- given[4]
if (family == "ordinal") rows[[all.vars(model)[1]]] <- ordered(rows[[all.vars(model)[1]]])

fit_once <- function() {
  if (given[1] == "coxme") return(coxme(model, rows))
  if (given[1] == "survival") return(if (family == "cox") coxph(model, rows) else survreg(model, rows))
  if (given[1] == "ordinal") return(clmm(model, data = rows))
  if (given[1] == "glmmTMB") {
    chosen <- switch(family, negbinomial = nbinom2(), beta = beta_family(), gamma = Gamma("log"), family)
    return(glmmTMB(model, rows, chosen, ziformula = as.formula(given[5])))
  }
  switch(family, gaussian = lmer(model, rows), negbinomial = glmer.nb(model, rows), glmer(model, rows, family))
}

seconds <- numeric()
while (!length(seconds) || (seconds[1] < 2 && (length(seconds) < 3 || sum(seconds[-1]) < 1))) {
  began <- Sys.time()
  fit <- fit_once()
  errors <- vcov(fit)
  seconds <- c(seconds, difftime(Sys.time(), began, units = "secs"))
}

status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM: 0"
peak <- scan(text = status[startsWith(status, "VmHWM")], what = "", quiet = TRUE)[2]
warm <- if (length(seconds) > 1) seconds[-1] else seconds
cat(sprintf("\n[%f, %f, %f]\n", median(warm), if (given[1] == "coxme") fit$loglik[2] else logLik(fit), as.numeric(peak) / 1024))
