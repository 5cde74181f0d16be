// Gives a function that is true until the process has had `milliseconds` more of CPU time.
module.exports = (milliseconds) => {
  const [earliest, start] = [Date.now() + Number(milliseconds), process.cpuUsage()];
  return () => Date.now() < earliest || process.cpuUsage(start).user < 1000 * milliseconds;
};
