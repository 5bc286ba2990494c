<mujoco model="planar2">
  <!-- Fitted by gaingym twin. Not expressed here: nothing. -->
  <compiler angle="radian" />
  <option integrator="implicitfast" />
  <size memory="263K" nkey="1" />
  <default>
    <joint actuatorfrcrange="-300 300" armature="0.5" />
    <geom rgba="0.22 0.24 0.28 1" mass="0" />
    <general input="pos" biastype="affine" gainprm="100" biasprm="0 -100 -20" />
  </default>
  <worldbody>
    <geom size="0.055 0.085" pos="0 0 0.085" quat="0 1 0 0" type="cylinder" />
    <body name="upper_arm" pos="0 0 0.2">
      <joint name="shoulder" solreffriction="1e-06" solimpfriction="0.9999 0.9999" armature="0.064652" damping="0.048562" frictionloss="6.046e-11" actuatorfrclimited="true" />
      <geom size="0.028 0.25" pos="0.25 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.9 0.91 0.93 1" mass="1" />
      <geom size="0.045 0.035" type="cylinder" rgba="0.25 0.47 0.75 1" />
      <body name="forearm" pos="0.5 0 0">
        <joint name="elbow" solreffriction="1e-06" solimpfriction="0.9999 0.9999" armature="0.062657" damping="0.049138" frictionloss="5.0127e-11" actuatorfrclimited="true" />
        <geom size="0.02 0.25" pos="0.25 0 0" quat="0.707107 0 -0.707107 0" type="capsule" rgba="0.9 0.91 0.93 1" mass="0.6" />
        <geom size="0.037 0.035" type="cylinder" rgba="0.25 0.47 0.75 1" />
        <geom size="0.007 0.08" pos="0.5 0 -0.08" type="capsule" />
        <site name="tip" pos="0.5 0 -0.17" />
      </body>
    </body>
  </worldbody>
  <actuator>
    <general joint="shoulder" nsample="2" delay="5e-13" ctrllimited="false" forcelimited="false" actlimited="false" />
    <general joint="elbow" nsample="2" delay="5e-13" ctrllimited="false" forcelimited="false" actlimited="false" />
  </actuator>
  <keyframe>
    <key name="home" qpos="0.5824 1.9769" />
  </keyframe>
</mujoco>
