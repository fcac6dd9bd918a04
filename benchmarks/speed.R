# The R side of speed.py. Usage: Rscript speed.R PACKAGE FORMULA FAMILY CSV
given <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(given[1], character.only = TRUE))
model <- as.formula(given[2])
rows <- read.csv(given[4], stringsAsFactors = TRUE)

seconds <- numeric()
while (!length(seconds) || (seconds[1] < 2 && (length(seconds) < 3 || sum(seconds[-1]) < 1))) {
  began <- Sys.time()
  fit <- lmer(model, rows)
  errors <- vcov(fit)
  seconds <- c(seconds, difftime(Sys.time(), began, units = "secs"))
}

status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM: 0"
peak <- scan(text = status[startsWith(status, "VmHWM")], what = "", quiet = TRUE)[2]
warm <- if (length(seconds) > 1) seconds[-1] else seconds
cat(sprintf("\n[%f, %f, %f]\n", median(warm), logLik(fit), as.numeric(peak) / 1024))
